//! Values found by key at the edge, and by a dense slot number inside a round.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

/// A slot is reused, so whoever removes a key first drops every copy of its slot.
#[derive(Debug)]
pub(super) struct SlotMap<K, V> {
    slots: BTreeMap<K, usize>,
    values: Vec<Option<V>>,
    vacant: Vec<usize>,
}

impl<K, V> Default for SlotMap<K, V> {
    fn default() -> Self {
        Self { slots: BTreeMap::new(), values: Vec::new(), vacant: Vec::new() }
    }
}

impl<K: Ord, V> SlotMap<K, V> {
    pub(super) fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// Every slot is below this.
    pub(super) fn capacity(&self) -> usize {
        self.values.len()
    }

    pub(super) fn slot(&self, key: &K) -> Option<usize> {
        self.slots.get(key).copied()
    }

    pub(super) fn get(&self, key: &K) -> Option<&V> {
        self.slot(key).map(|slot| &self[slot])
    }

    pub(super) fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.slot(key).map(|slot| &mut self[slot])
    }

    pub(super) fn insert(&mut self, key: K, value: V) -> usize {
        let slot = *self.slots.entry(key).or_insert_with(|| {
            self.vacant.pop().unwrap_or_else(|| {
                self.values.push(None);
                self.values.len() - 1
            })
        });
        self.values[slot] = Some(value);
        slot
    }

    pub(super) fn remove(&mut self, key: &K) -> Option<V> {
        let slot = self.slots.remove(key)?;
        self.vacant.push(slot);
        self.values[slot].take()
    }

    /// In the order of the keys.
    pub(super) fn iter(&self) -> impl Iterator<Item = (usize, &V)> {
        self.slots.values().map(|&slot| (slot, &self[slot]))
    }

    /// In the order of the slots.
    pub(super) fn slots_mut(&mut self) -> impl Iterator<Item = (usize, &mut V)> {
        self.values.iter_mut().enumerate().filter_map(|(slot, value)| Some((slot, value.as_mut()?)))
    }

    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.values.iter_mut().flatten()
    }
}

impl<K, V> Index<usize> for SlotMap<K, V> {
    type Output = V;

    fn index(&self, slot: usize) -> &V {
        self.values[slot].as_ref().expect("no copy of a slot outlives its key")
    }
}

impl<K, V> IndexMut<usize> for SlotMap<K, V> {
    fn index_mut(&mut self, slot: usize) -> &mut V {
        self.values[slot].as_mut().expect("no copy of a slot outlives its key")
    }
}
