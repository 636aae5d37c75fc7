//! Keeps tables and queues from staying large after a burst.

use std::collections::VecDeque;
use std::hash::Hash;

use rustc_hash::FxHashMap;

/// Removes an entry, unless it has come to mean something other than `value`.
pub(crate) fn unlink<K: Eq + Hash, V: PartialEq>(map: &mut FxHashMap<K, V>, key: &K, value: V) {
    if map.get(key) == Some(&value) {
        take(map, key);
    }
}

/// Removes an entry, and gives back the memory of a table that has mostly emptied.
pub(crate) fn take<K: Eq + Hash, V>(map: &mut FxHashMap<K, V>, key: &K) -> Option<V> {
    const SMALL_TABLE: usize = 256;
    let value = map.remove(key);
    if map.capacity() > SMALL_TABLE.max(map.len() * 8) {
        map.shrink_to(map.len() * 2);
    }
    value
}

/// Gives back the memory of a queue that has mostly emptied, and all of an empty one's.
pub(crate) fn trim<T>(queue: &mut VecDeque<T>) {
    if queue.len() <= queue.capacity() / 8 {
        queue.shrink_to(queue.len() * 2);
    }
}
