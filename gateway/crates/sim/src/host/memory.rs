//! A host's registered memory, and a kind of it that holds any amount in no space.

pub trait Memory {
    /// Whether a remote request may touch this range.
    fn grants(&self, rkey: u32, address: u64, len: u32) -> bool;
    fn load(&mut self, address: u64, out: &mut [u8]);
    fn store(&mut self, address: u64, data: &[u8]);
    /// Replaces the eight bytes at `address` and returns what they were.
    fn update(&mut self, address: u64, change: impl FnOnce(u64) -> u64) -> u64;
}

/// Every byte is a function of its address, on every host. So a transfer between equal addresses
/// needs no storage: loading generates the data and storing checks it. All atomics share one counter.
#[derive(Debug, Default)]
pub struct GeneratedMemory {
    pub counter: u64,
    pub stored_bytes: u64,
    /// The first address that was given wrong data.
    pub wrong_address: Option<u64>,
}

impl GeneratedMemory {
    /// The only key that grants access.
    pub const RKEY: u32 = 0x1234;
    /// Each word is this much above the one before. It is odd, so no two words are equal.
    const STEP: u64 = 0x9e37_79b9_7f4a_7c15;

    /// Transfers are cut at multiples of the MTU, so every piece starts on a word.
    fn words_from(address: u64) -> impl Iterator<Item = u64> {
        let first = (address / 8).wrapping_mul(Self::STEP);
        (0u64..).map(move |index| first.wrapping_add(index.wrapping_mul(Self::STEP)))
    }

    fn word_at(address: u64, index: usize) -> [u8; 8] {
        (address / 8).wrapping_add(index as u64).wrapping_mul(Self::STEP).to_le_bytes()
    }

    /// Whether `bytes` hold two generated words in a row, at any alignment.
    pub fn shows_in(bytes: &[u8]) -> bool {
        bytes
            .array_windows::<16>()
            .map(|&pair| u128::from_le_bytes(pair))
            .any(|pair| ((pair >> 64) as u64).wrapping_sub(pair as u64) == Self::STEP)
    }
}

impl Memory for GeneratedMemory {
    fn grants(&self, rkey: u32, _address: u64, _len: u32) -> bool {
        rkey == Self::RKEY
    }

    fn load(&mut self, address: u64, out: &mut [u8]) {
        let (words, rest) = out.as_chunks_mut();
        rest.copy_from_slice(&Self::word_at(address, words.len())[..rest.len()]);
        for (word, value) in words.iter_mut().zip(Self::words_from(address)) {
            *word = value.to_le_bytes();
        }
    }

    fn store(&mut self, address: u64, data: &[u8]) {
        let (words, rest) = data.as_chunks();
        // No early exit, so that the loop is vectorised.
        let differences = words
            .iter()
            .zip(Self::words_from(address))
            .fold(0, |differences, (&word, value)| differences | (u64::from_le_bytes(word) ^ value));
        if differences != 0 || !Self::word_at(address, words.len()).starts_with(rest) {
            self.wrong_address.get_or_insert(address);
        }
        self.stored_bytes += data.len() as u64;
    }

    fn update(&mut self, _address: u64, change: impl FnOnce(u64) -> u64) -> u64 {
        let original = self.counter;
        self.counter = change(original);
        original
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_flipped_or_misplaced_byte_is_noticed() {
        let mut data = [0; 43];
        GeneratedMemory::default().load(4096, &mut data);
        assert!(GeneratedMemory::shows_in(&data[3..26]) && !GeneratedMemory::shows_in(&[7; 64]));
        let is_right = |address, data: &[u8]| {
            let mut memory = GeneratedMemory::default();
            memory.store(address, data);
            memory.wrong_address.is_none()
        };
        assert!(is_right(4096, &data) && is_right(4104, &data[8..]) && !is_right(4104, &data[..1]));
        for index in 0..data.len() {
            let mut damaged = data;
            damaged[index] ^= 0x10;
            assert!(!is_right(4096, &damaged));
        }
    }
}
