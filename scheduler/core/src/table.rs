//! Rows by id, in copy-on-write pages.
//!
//! A clone shares every page, so taking a snapshot does not stall apply. Ids are given out in order, so rows that
//! are made together, and mostly used together, share a page.

use std::{collections::BTreeSet, sync::Arc};

use rustc_hash::FxHashMap;

const PAGE_ROWS: u64 = 32;

#[derive(Clone)]
struct Page<T> {
    rows: [Option<Box<T>>; PAGE_ROWS as usize],
    len: usize,
}

#[derive(Clone)]
pub struct Table<T> {
    pages: FxHashMap<u64, Arc<Page<T>>>,
    /// The keys of `pages`, for going through them in order.
    numbers: BTreeSet<u64>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { pages: FxHashMap::default(), numbers: BTreeSet::new() }
    }
}

fn locate(id: u64) -> (u64, usize) {
    (id / PAGE_ROWS, (id % PAGE_ROWS) as usize)
}

impl<T: Clone> Table<T> {
    pub fn get(&self, id: u64) -> Option<&T> {
        let (page, row) = locate(id);
        self.pages.get(&page)?.rows[row].as_deref()
    }

    pub fn get_mut(&mut self, id: u64) -> Option<&mut T> {
        let (page, row) = locate(id);
        Arc::make_mut(self.pages.get_mut(&page)?).rows[row].as_deref_mut()
    }

    pub fn insert(&mut self, id: u64, value: T) {
        let (number, row) = locate(id);
        let page = self.pages.entry(number).or_insert_with(|| {
            self.numbers.insert(number);
            Arc::new(Page { rows: Default::default(), len: 0 })
        });
        let page = Arc::make_mut(page);
        page.len += usize::from(page.rows[row].replace(Box::new(value)).is_none());
    }

    pub fn remove(&mut self, id: u64) -> Option<Box<T>> {
        let (number, row) = locate(id);
        let page = Arc::make_mut(self.pages.get_mut(&number)?);
        let value = page.rows[row].take()?;
        page.len -= 1;
        if page.len == 0 {
            self.pages.remove(&number);
            self.numbers.remove(&number);
        }
        Some(value)
    }

    /// In order of id.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.numbers.iter().flat_map(|number| self.pages[number].rows.iter().filter_map(Option::as_deref))
    }

    pub fn iter_after(&self, id: u64) -> impl Iterator<Item = &T> {
        let (first_page, first_row) = locate(id + 1);
        self.numbers.range(first_page..).flat_map(move |number| {
            self.pages[number].rows[if *number == first_page { first_row } else { 0 }..]
                .iter()
                .filter_map(Option::as_deref)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_table_acts_as_a_map_and_a_clone_is_unaffected(steps in prop::collection::vec((0..100u64, any::<bool>()), 0..300)) {
            let (mut table, mut map) = (Table::default(), BTreeMap::new());
            let mut frozen = (table.clone(), map.clone());
            for (step, (id, insert)) in steps.into_iter().enumerate() {
                if insert {
                    table.insert(id, step);
                    map.insert(id, step);
                } else {
                    prop_assert_eq!(table.remove(id).map(|row| *row), map.remove(&id));
                }
                if step == 100 {
                    frozen = (table.clone(), map.clone());
                }
            }
            prop_assert!(table.iter().eq(map.values()));
            prop_assert!(table.iter_after(40).eq(map.range(41..).map(|(_, row)| row)));
            prop_assert!(frozen.0.iter().eq(frozen.1.values()));
            prop_assert!(table.pages.values().all(|page| page.len > 0));
        }
    }
}
