//! The reader's language, theme and zone. Each text stands in both languages where it is used, so neither can be missing.

/// Like [`Locale::t`], for texts with `{variables}`.
macro_rules! say {
    ($locale:expr, $english:literal, $chinese:literal) => {
        if $locale.is_chinese { format!($chinese) } else { format!($english) }
    };
}

mod schedule;
mod sentences;

use axum::http::{HeaderMap, header::ACCEPT_LANGUAGE};
use axum_extra::extract::CookieJar;
use jiff::tz::TimeZone;
use quoron_common::time::{self, Millis, SECOND};

/// The names of the cookies, and of the fields that set them.
pub const LANGUAGE: &str = "quoron-language";
pub const THEME: &str = "quoron-theme";
pub const ZONE: &str = "quoron-zone";

pub struct Locale {
    pub is_chinese: bool,
    /// `light`, `dark`, or anything else for the system's.
    pub theme: String,
    pub zone: TimeZone,
    pub now: Millis,
}

impl Locale {
    pub fn of(headers: &HeaderMap) -> Self {
        let jar = CookieJar::from_headers(headers);
        let cookie = |name| jar.get(name).map(|cookie| cookie.value());
        let accepted = headers.get(ACCEPT_LANGUAGE).and_then(|value| value.to_str().ok());
        Self {
            is_chinese: cookie(LANGUAGE).or(accepted).is_some_and(|language| language.starts_with("zh")),
            theme: cookie(THEME).unwrap_or_default().to_owned(),
            zone: cookie(ZONE).and_then(|name| time::zone(name).ok()).unwrap_or(TimeZone::UTC),
            now: time::now(),
        }
    }

    pub fn t(&self, english: &'static str, chinese: &'static str) -> &'static str {
        if self.is_chinese { chinese } else { english }
    }

    /// One that the cluster has written in English, such as a reason.
    pub fn sentence(&self, english: &str) -> String {
        if self.is_chinese { sentences::in_chinese(english) } else { english.to_owned() }
    }

    pub fn relative(&self, time: Millis) -> String {
        let span = time::format_roughly((time - self.now).abs().max(SECOND) / SECOND * SECOND);
        if time > self.now { say!(self, "in {span}", "{span} 后") } else { say!(self, "{span} ago", "{span} 前") }
    }

    pub fn absolute(&self, time: Millis) -> String {
        in_zone(time, &self.zone, "%Y-%m-%d %H:%M:%S")
    }
}

/// Ends in the offset, because abbreviations such as CST stand for several zones.
pub fn in_zone(time: Millis, zone: &TimeZone, format: &str) -> String {
    let time = time::to_jiff(time).to_zoned_datetime(zone.clone());
    let offset = if time.offset().is_zero() { String::new() } else { time.offset().to_string() };
    format!("{} UTC{offset}", time.strftime(format))
}
