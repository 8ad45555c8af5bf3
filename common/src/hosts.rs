//! Which hosts an executor may call. The cluster routes by this, and the executor checks again.

pub use url::Url;

pub fn parse_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).map_err(|error| format!("it is not a URL: {error}"))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err("it must begin with http:// or https://".to_owned());
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err("it holds a user or a password; send them in a header, from a secret".to_owned());
    }
    Ok(url)
}

/// `host:port`, in lower case.
pub fn target_of(url: &Url) -> String {
    format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default())
}

/// A pattern is `HOST` or `*.DOMAIN`, on any port unless it ends in `:PORT`.
pub fn allows(patterns: &[String], target: &str) -> bool {
    let host = target.rsplit_once(':').map_or(target, |(host, _)| host);
    let matches = |pattern: &str, text: &str| match pattern.strip_prefix('*') {
        Some(domain) => domain.starts_with('.') && text.ends_with(domain),
        None => pattern == text,
    };
    patterns.iter().any(|pattern| matches(pattern, host) || matches(pattern, target))
}

/// Puts a pattern in the form that [`allows`] compares.
pub fn parse_pattern(text: &str) -> Result<String, String> {
    let (wildcard, rest) = text.trim().strip_prefix("*.").map_or(("", text.trim()), |rest| ("*.", rest));
    // The scheme has no default port, which a URL would drop.
    let port = Url::parse(&format!("any://{rest}")).ok().and_then(|url| url.port()).map(|port| format!(":{port}"));
    let url = parse_url(&format!("http://{rest}")).ok().filter(|_| !rest.contains(['/', '*', '?', '#']));
    let host =
        url.as_ref().and_then(Url::host_str).ok_or_else(|| format!("{text:?} is not HOST, HOST:PORT or *.DOMAIN"))?;
    Ok(format!("{wildcard}{host}{}", port.unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_allows_its_host_and_no_other() {
        let patterns =
            ["API.example.com", "*.example.org", "localhost:80", "[::1]"].map(|text| parse_pattern(text).unwrap());
        let is_allowed = |url| allows(&patterns, &target_of(&parse_url(url).unwrap()));
        for url in ["https://api.example.com:8443/a", "http://a.b.EXAMPLE.org", "http://localhost/", "http://[::1]:9"] {
            assert!(is_allowed(url), "{url}");
        }
        for url in [
            "https://api.example.com.example.net",
            "http://notexample.org",
            "https://localhost",
            "http://example.net/api.example.com",
        ] {
            assert!(!is_allowed(url), "{url}");
        }
        assert!(["*", "", "http://a", "a/b", "a:b"].into_iter().all(|text| parse_pattern(text).is_err()));
        assert!(["file:///etc/hosts", "http://user:word@a", "a.com"].into_iter().all(|text| parse_url(text).is_err()));
    }
}
