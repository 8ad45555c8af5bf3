//! Why a command had no effect. A rejection is an ordinary result, the same on every replica.

/// A value that is wrong whatever the state.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{field}: {cause}")]
pub struct Invalid {
    /// The key in the job file or the request, with dots for nesting.
    pub field: String,
    pub cause: String,
}

impl Invalid {
    pub fn new(field: impl Into<String>, cause: impl ToString) -> Self {
        Self { field: field.into(), cause: cause.to_string() }
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Rejection {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("there is no {kind} {name:?} in the namespace {namespace:?}")]
    NotFound { kind: &'static str, namespace: String, name: String },
    #[error("{0}")]
    AlreadyExists(String),
    #[error("the job {job:?} is at version {actual}, not {expected}; read it again and redo the change")]
    VersionConflict { job: String, expected: u64, actual: u64 },
    /// The state does not allow it.
    #[error("{0}")]
    Precondition(String),
    /// The caller's token does not allow it.
    #[error("{0}")]
    Denied(String),
    /// A bound is reached. The same call may succeed later.
    #[error("{0}")]
    Exhausted(String),
    /// The state has moved on since the leader made the command.
    #[error("the command is stale")]
    Stale,
}

impl Rejection {
    pub fn not_found(kind: &'static str, namespace: &str, name: &str) -> Self {
        let shorten = |text: &str| text[..text.floor_char_boundary(2 * crate::limits::NAME_BYTES)].to_owned();
        Self::NotFound { kind, namespace: shorten(namespace), name: shorten(name) }
    }
}
