//! Where the core's rejections become gRPC statuses.

use std::time::Duration;

use quoron_core::Rejection;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

/// A status travels in a header, and clients refuse headers over 8 KiB.
const MAX_TEXT_BYTES: usize = 600;

pub fn to_status(rejection: impl Into<Rejection>) -> Status {
    let rejection = rejection.into();
    let message = rejection.to_string();
    let (code, details) = match &rejection {
        Rejection::Invalid(invalid) => (
            Code::InvalidArgument,
            ErrorDetails::with_bad_request_violation(shorten(&invalid.field), shorten(&invalid.cause)),
        ),
        Rejection::NotFound { kind, name, .. } => {
            (Code::NotFound, ErrorDetails::with_resource_info(*kind, name, "", ""))
        }
        Rejection::AlreadyExists(_) => (Code::AlreadyExists, ErrorDetails::new()),
        Rejection::VersionConflict { .. } | Rejection::Stale => (Code::Aborted, ErrorDetails::new()),
        Rejection::Precondition(_) => (Code::FailedPrecondition, ErrorDetails::new()),
        Rejection::Denied(_) => (Code::PermissionDenied, ErrorDetails::new()),
        Rejection::Exhausted(_) => {
            (Code::ResourceExhausted, ErrorDetails::with_retry_info(Some(Duration::from_secs(1))))
        }
    };
    Status::with_error_details(code, shorten(&message), details)
}

fn shorten(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}
