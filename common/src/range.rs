//! Half-open ranges of integers, and cutting them among shards.

use quoron_proto::api::Range;

/// Reads `A..B`.
pub fn parse(text: &str) -> Result<Range, String> {
    let bounds =
        text.split_once("..").and_then(|(start, end)| Some((start.trim().parse().ok()?, end.trim().parse().ok()?)));
    let (start, end) = bounds.ok_or_else(|| format!("{text:?} is not a range; write it as 0..1000"))?;
    check(Range { start, end })
}

pub fn check(range: Range) -> Result<Range, String> {
    if range.start <= range.end { Ok(range) } else { Err("its end is before its start".to_owned()) }
}

pub fn length(range: Range) -> u64 {
    range.end.abs_diff(range.start)
}

/// One of `total` consecutive parts, whose lengths differ by one at most.
pub fn part(range: Range, index: u32, total: u32) -> Range {
    let bound = |index: u32| {
        (i128::from(range.start) + i128::from(length(range)) * i128::from(index) / i128::from(total.max(1))) as i64
    };
    Range { start: bound(index), end: bound(index + 1) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_parts_cover_the_range_once_and_evenly(a: i64, b: i64, total in 1..300u32) {
            let range = parse(&format!("{}..{}", a.min(b), a.max(b))).unwrap();
            let parts: Vec<_> = (0..total).map(|index| part(range, index, total)).collect();
            prop_assert_eq!((parts[0].start, parts[parts.len() - 1].end), (range.start, range.end));
            prop_assert!(parts.windows(2).all(|pair| pair[0].end == pair[1].start));
            prop_assert!(parts.iter().all(|part| length(*part) - length(range) / u64::from(total) <= 1));
        }
    }
}
