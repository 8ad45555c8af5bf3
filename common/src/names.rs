//! Names, and their other forms.

/// The namespace, or the executor group, that an empty name stands for.
pub fn or_default(name: &str) -> &str {
    if name.is_empty() { "default" } else { name }
}

/// The nearest valid name of a job or a group: each stretch of other characters becomes one `-`.
pub fn to_name(text: &str) -> String {
    let is_foreign = |c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-';
    let name = text.split(is_foreign).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("-");
    name.trim_start_matches('-').chars().take(100).collect()
}

/// The environment variable in which a command sees a parameter.
pub fn param_variable(name: &str) -> String {
    format!("QUORON_PARAM_{}", name.to_ascii_uppercase().replace('-', "_"))
}

/// Reads `NAME=VALUE` from a command line.
pub fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write it as NAME=VALUE")
}
