//! Any duration, time, range or amount is refused, or reads back from its written form.

#![no_main]

use quoron_common::{amount::Amount, range, time};
use quoron_proto::api::Resources;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(duration) = time::parse_duration(text) {
        assert_eq!(time::parse_duration(&time::format_duration(duration)), Ok(duration));
    }
    let zone = time::zone("America/New_York").unwrap();
    for time in [time::parse_time(text, &zone), time::parse_last_time(text, &zone)].into_iter().flatten() {
        assert_eq!(time::parse_time(&time::format_time(time, &zone), &zone), Ok(time));
    }
    if let Ok(whole) = range::parse(text) {
        assert_eq!((range::part(whole, 0, 3).start, range::part(whole, 2, 3).end), (whole.start, whole.end));
    }
    for resources in
        [Resources { cpu: text.into(), memory: "".into() }, Resources { cpu: "".into(), memory: text.into() }]
    {
        if let Ok(amount) = Amount::parse(Some(&resources)) {
            assert!(Amount::parse(Some(&amount.to_resources())) == Ok(amount));
        }
    }
});
