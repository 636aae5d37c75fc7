//! Packet buffers from a per-thread pool, shared by reference so that a packet is copied once.

use std::cell::RefCell;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

/// Sized for ACKs and small requests, RoCE MTUs 1024, 2048 and 4096, jumbo frames and any IP packet.
const CAPACITIES: [usize; 7] = [176, 496, 1200, 2288, 4272, 9328, Buffer::MAX_LEN];
/// The reference count, the allocator's header and a slot in each of two queues.
const BOOKKEEPING_BYTES: usize = 96;
/// What a thread keeps of each size. The rest goes back to the allocator after a burst.
const SPARE_BYTES_PER_SIZE: usize = 8 << 20;

thread_local! {
    static SPARES: RefCell<[Vec<Rc<[u8]>>; CAPACITIES.len()]> = RefCell::default();
}

/// Asks the CPU to fetch bytes that will be needed after the work at hand. A deep window outgrows its caches.
#[inline]
pub fn prefetch(bytes: &[u8]) {
    const CACHE_LINE: usize = 64;
    (0..bytes.len()).step_by(CACHE_LINE).for_each(|index| prefetch_index::prefetch_index(bytes, index));
}

fn size_index(len: usize) -> usize {
    CAPACITIES.iter().position(|&capacity| len <= capacity).expect("a buffer is at most MAX_LEN bytes")
}

/// Immutable bytes. A clone shares them, and the last one to drop returns them to the pool.
#[derive(Clone)]
pub struct Buffer {
    /// `None` only while dropping.
    storage: Option<Rc<[u8]>>,
    start: u32,
    end: u32,
}

impl Buffer {
    /// The largest IP packet, with room for a header in front.
    pub const MAX_LEN: usize = 65_536 + 256;

    /// # Panics
    /// If `bytes` is longer than [`Self::MAX_LEN`].
    pub fn copy_from(bytes: &[u8]) -> Self {
        Self::concat(&[bytes])
    }

    /// # Panics
    /// If the parts add up to more than [`Self::MAX_LEN`].
    pub fn concat(parts: &[&[u8]]) -> Self {
        let mut buffer = BufferMut::with_len(parts.iter().map(|part| part.len()).sum());
        let mut rest = &mut buffer[..];
        for part in parts {
            let (head, tail) = rest.split_at_mut(part.len());
            head.copy_from_slice(part);
            rest = tail;
        }
        buffer.freeze()
    }

    /// The memory that holding a buffer of `len` bytes takes. Limits are counted in this unit.
    pub fn footprint_of(len: usize) -> usize {
        CAPACITIES[size_index(len)] + BOOKKEEPING_BYTES
    }

    /// The memory that holding this buffer takes, whatever was skipped.
    pub fn footprint(&self) -> usize {
        self.storage.as_ref().map_or(0, |storage| storage.len()) + BOOKKEEPING_BYTES
    }

    /// The same bytes without the first `count`.
    ///
    /// # Panics
    /// If there are fewer than `count`.
    pub fn skip(mut self, count: usize) -> Self {
        assert!(count <= self.len());
        self.start += count as u32;
        self
    }

    /// The bytes for editing: in place if nobody shares them, else a copy.
    #[inline]
    pub fn make_mut(&mut self) -> &mut [u8] {
        if self.storage.as_ref().is_some_and(|storage| Rc::strong_count(storage) > 1) {
            *self = Self::copy_from(self);
        }
        let storage = self.storage.as_mut().and_then(Rc::get_mut).expect("it has one owner now");
        &mut storage[self.start as usize..self.end as usize]
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.storage.as_ref().map_or(&[], |storage| &storage[self.start as usize..self.end as usize])
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        if let Some(storage) = self.storage.take().filter(|storage| Rc::strong_count(storage) == 1) {
            recycle(storage);
        }
    }
}

fn recycle(storage: Rc<[u8]>) {
    // The pool is already gone when a thread's last buffers drop.
    let _ = SPARES.try_with(|spares| {
        let spares = &mut spares.borrow_mut()[size_index(storage.len())];
        if spares.len() * storage.len() < SPARE_BYTES_PER_SIZE {
            spares.push(storage);
        }
    });
}

impl PartialEq for Buffer {
    fn eq(&self, other: &Self) -> bool {
        self[..] == other[..]
    }
}

impl Eq for Buffer {}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes)", self.len())
    }
}

/// A buffer that has one owner and is still being written.
#[derive(Debug)]
pub struct BufferMut(Buffer);

impl BufferMut {
    /// Holds whatever its last user left: the caller writes every byte.
    ///
    /// # Panics
    /// If `len` is above [`Buffer::MAX_LEN`].
    pub fn with_len(len: usize) -> Self {
        let size = size_index(len);
        let storage = SPARES
            .with_borrow_mut(|spares| {
                let spare = spares[size].pop();
                spares[size].last().inspect(|next| prefetch(next));
                spare
            })
            .unwrap_or_else(|| std::iter::repeat_n(0, CAPACITIES[size]).collect());
        Self(Buffer { storage: Some(storage), start: 0, end: len as u32 })
    }

    /// Keeps at most the first `len` bytes.
    pub fn truncate(&mut self, len: usize) {
        self.0.end = self.0.start + len.min(self.len()) as u32;
    }

    pub fn freeze(self) -> Buffer {
        self.0
    }
}

impl Deref for BufferMut {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for BufferMut {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        self.0.make_mut()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn storage_is_reused_only_after_its_last_owner() {
        let first = Buffer::concat(&[b"far", b"qp"]);
        let address = first.as_ptr();
        let tail = first.clone().skip(3);
        drop(first);
        let other = Buffer::copy_from(b"other");
        assert_ne!(other.as_ptr(), address);
        assert_eq!(&tail[..], b"qp");
        drop(tail);
        assert_eq!(Buffer::copy_from(b"again").as_ptr(), address);
    }

    #[test]
    fn editing_leaves_other_owners_alone() {
        let original = Buffer::copy_from(b"abc");
        let mut edited = original.clone();
        edited.make_mut()[0] = b'x';
        assert_eq!((&original[..], &edited[..]), (&b"abc"[..], &b"xbc"[..]));
    }

    #[test]
    fn footprint_follows_from_the_length() {
        for len in [0, 176, 177, 4160, Buffer::MAX_LEN] {
            let buffer = BufferMut::with_len(len).freeze();
            assert_eq!(buffer.footprint(), Buffer::footprint_of(len));
            assert!(buffer.footprint() > len);
        }
    }
}
