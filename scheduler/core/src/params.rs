//! Named values packed into one string, each name and each value ended by a NUL, which neither may hold.

pub fn pack<N: AsRef<str>, V: AsRef<str>>(params: impl IntoIterator<Item = (N, V)>) -> String {
    let mut packed = String::new();
    for (name, value) in params {
        packed.extend([name.as_ref(), "\0", value.as_ref(), "\0"]);
    }
    packed.shrink_to_fit();
    packed
}

pub fn unpack(packed: &str) -> impl Iterator<Item = (String, String)> {
    let mut parts = packed.split_terminator('\0').map(str::to_owned);
    std::iter::from_fn(move || parts.next().zip(parts.next()))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    proptest! {
        #[test]
        fn packed_values_come_back(params in prop::collection::btree_map("[a-z]{1,3}", "[^\0]{0,3}", 0..4)) {
            prop_assert_eq!(super::unpack(&super::pack(&params)).collect::<BTreeMap<_, _>>(), params);
        }
    }
}
