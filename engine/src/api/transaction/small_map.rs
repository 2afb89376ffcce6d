//! An ordered map that needs no allocation for the few entries of a usual transaction.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};

use smallvec::SmallVec;

/// Past this, moving entries aside for a new one would take longer than a tree does.
const MAX_FEW: usize = 16;

/// All entries are in one of the two.
pub(super) struct SmallMap<K, V> {
    few: SmallVec<[(K, V); 2]>,
    many: Option<BTreeMap<K, V>>,
}

impl<K: Ord, V> SmallMap<K, V> {
    #[inline]
    pub fn new() -> Self {
        Self { few: SmallVec::new(), many: None }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.many.as_ref().map_or(self.few.len(), BTreeMap::len)
    }

    #[inline]
    fn search<Q: Ord + ?Sized>(&self, key: &Q) -> Result<usize, usize>
    where
        K: Borrow<Q>,
    {
        self.few.binary_search_by(|(own, _)| own.borrow().cmp(key))
    }

    #[inline]
    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        match &self.many {
            Some(many) => many.get(key),
            None => self.search(key).ok().map(|position| &self.few[position].1),
        }
    }

    #[inline]
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        if self.few.len() == MAX_FEW {
            self.many = Some(self.few.drain(..).collect());
        }
        match (self.search(&key), &mut self.many) {
            (_, Some(many)) => return many.insert(key, value),
            (Ok(position), None) => {
                return Some(std::mem::replace(&mut self.few[position].1, value));
            }
            (Err(position), None) if position == self.few.len() => self.few.push((key, value)),
            (Err(position), None) => self.few.insert(position, (key, value)),
        }
        None
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        match &mut self.many {
            Some(many) => many.remove(key),
            None => self.search(key).ok().map(|position| self.few.remove(position).1),
        }
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        let (mut few, mut many) = (self.few.iter(), self.many.as_ref().map(BTreeMap::iter));
        std::iter::from_fn(move || match &mut many {
            Some(many) => many.next(),
            None => few.next().map(|(key, value)| (key, value)),
        })
    }

    /// The entries from `start` on.
    pub fn iter_from<'a>(&'a self, start: &'a K) -> impl Iterator<Item = (&'a K, &'a V)> {
        let few = self.few.iter().filter(move |(key, _)| key >= start);
        let many = self.many.iter().flat_map(move |many| many.range((Included(start), Unbounded)));
        few.map(|(key, value)| (key, value)).chain(many)
    }

    pub fn iter_mut_from<'a>(
        &'a mut self,
        start: &'a K,
    ) -> impl Iterator<Item = (&'a K, &'a mut V)> {
        let few = self.few.iter_mut().filter(move |(key, _)| key >= start);
        let many =
            self.many.iter_mut().flat_map(move |many| many.range_mut((Included(start), Unbounded)));
        few.map(|(key, value)| (&*key, value)).chain(many)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_holds_what_a_tree_would_before_and_after_it_becomes_one() {
        let mut rng = fastrand::Rng::with_seed(1);
        for keys in [3, 16, 17, 40] {
            let (mut map, mut model) = (SmallMap::new(), BTreeMap::new());
            for (value, key) in (0..500).map(|value| (value, rng.u8(..keys))) {
                match value % 5 {
                    0 => assert_eq!(map.remove(&key), model.remove(&key)),
                    _ => assert_eq!(map.insert(key, value), model.insert(key, value)),
                }
                let other = key / 2;
                assert_eq!((map.len(), map.get(&other)), (model.len(), model.get(&other)));
                assert!(map.iter().eq(&model) && map.iter_from(&other).eq(model.range(other..)));
                assert!(map.iter_mut_from(&other).eq(model.range_mut(other..)));
            }
        }
    }
}
