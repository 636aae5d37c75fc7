//! Every RC opcode, with what it implies.

/// The kind of message that a packet belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Send,
    Write,
    Read,
    /// COMPARE SWAP and FETCH ADD.
    Atomic,
    Flush,
    AtomicWrite,
    /// Also answers FLUSH and ATOMIC WRITE, empty.
    ReadResponse,
    /// An ACK or a NAK.
    Acknowledge,
    AtomicAcknowledge,
}

/// A packet's place in its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    First,
    Middle,
    Last,
    Only,
}

impl Position {
    pub fn new(starts_message: bool, ends_message: bool) -> Self {
        match (starts_message, ends_message) {
            (true, false) => Self::First,
            (false, false) => Self::Middle,
            (false, true) => Self::Last,
            (true, true) => Self::Only,
        }
    }
}

/// The extension headers, as bits in the order they have on the wire.
pub(super) mod has {
    pub const FETH: u8 = 1;
    pub const RETH: u8 = 2;
    pub const ATOMIC: u8 = 4;
    pub const AETH: u8 = 8;
    pub const ORIGINAL: u8 = 16;
    pub const IMMEDIATE: u8 = 32;
    pub const INVALIDATE: u8 = 64;
    const LENS: [u8; 7] = [4, 16, 28, 4, 8, 4, 4];

    /// The bytes that each set of headers takes.
    pub const LEN_OF: [u8; 128] = {
        let mut table = [0; 128];
        let mut set = 1usize;
        while set < table.len() {
            table[set] = table[set & (set - 1)] + LENS[set.trailing_zeros() as usize];
            set += 1;
        }
        table
    };
}

macro_rules! opcodes {
    ($($name:ident = $code:literal, $operation:ident, $position:ident, [$($header:ident),*];)*) => {
        /// The first byte of an RC packet's base transport header.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Opcode {
            $($name = $code,)*
        }

        impl Opcode {
            /// `None` for other transports and for RC opcodes that no specification known here defines.
            #[inline]
            pub fn from_code(code: u8) -> Option<Self> {
                match code {
                    $($code => Some(Self::$name),)*
                    _ => None,
                }
            }

            #[inline]
            pub fn operation(self) -> Operation {
                match self {
                    $(Self::$name => Operation::$operation,)*
                }
            }

            #[inline]
            pub fn position(self) -> Position {
                match self {
                    $(Self::$name => Position::$position,)*
                }
            }

            #[inline]
            pub(super) fn headers(self) -> u8 {
                match self {
                    $(Self::$name => 0 $(| has::$header)*,)*
                }
            }
        }
    };
}

opcodes! {
    SendFirst = 0x00, Send, First, [];
    SendMiddle = 0x01, Send, Middle, [];
    SendLast = 0x02, Send, Last, [];
    SendLastImmediate = 0x03, Send, Last, [IMMEDIATE];
    SendOnly = 0x04, Send, Only, [];
    SendOnlyImmediate = 0x05, Send, Only, [IMMEDIATE];
    WriteFirst = 0x06, Write, First, [RETH];
    WriteMiddle = 0x07, Write, Middle, [];
    WriteLast = 0x08, Write, Last, [];
    WriteLastImmediate = 0x09, Write, Last, [IMMEDIATE];
    WriteOnly = 0x0a, Write, Only, [RETH];
    WriteOnlyImmediate = 0x0b, Write, Only, [RETH, IMMEDIATE];
    ReadRequest = 0x0c, Read, Only, [RETH];
    ReadResponseFirst = 0x0d, ReadResponse, First, [AETH];
    ReadResponseMiddle = 0x0e, ReadResponse, Middle, [];
    ReadResponseLast = 0x0f, ReadResponse, Last, [AETH];
    ReadResponseOnly = 0x10, ReadResponse, Only, [AETH];
    Acknowledge = 0x11, Acknowledge, Only, [AETH];
    AtomicAcknowledge = 0x12, AtomicAcknowledge, Only, [AETH, ORIGINAL];
    CompareSwap = 0x13, Atomic, Only, [ATOMIC];
    FetchAdd = 0x14, Atomic, Only, [ATOMIC];
    SendLastInvalidate = 0x16, Send, Last, [INVALIDATE];
    SendOnlyInvalidate = 0x17, Send, Only, [INVALIDATE];
    Flush = 0x1c, Flush, Only, [FETH, RETH];
    AtomicWrite = 0x1d, AtomicWrite, Only, [RETH];
}

impl Opcode {
    pub fn read_response(position: Position) -> Self {
        match position {
            Position::First => Self::ReadResponseFirst,
            Position::Middle => Self::ReadResponseMiddle,
            Position::Last => Self::ReadResponseLast,
            Position::Only => Self::ReadResponseOnly,
        }
    }

    #[inline]
    pub fn is_response(self) -> bool {
        (Self::ReadResponseFirst as u8..=Self::AtomicAcknowledge as u8).contains(&(self as u8))
    }

    #[inline]
    pub fn is_request(self) -> bool {
        !self.is_response()
    }

    #[inline]
    pub fn starts_message(self) -> bool {
        matches!(self.position(), Position::First | Position::Only)
    }

    #[inline]
    pub fn ends_message(self) -> bool {
        matches!(self.position(), Position::Last | Position::Only)
    }

    /// Whether only its own response completes this request, and no ACK may.
    #[inline]
    pub fn needs_own_response(self) -> bool {
        matches!(
            self.operation(),
            Operation::Read | Operation::Atomic | Operation::Flush | Operation::AtomicWrite
        )
    }

    /// Whether this packet takes a receive buffer, and so can draw an RNR NAK.
    #[inline]
    pub fn takes_receive_buffer(self) -> bool {
        match self.operation() {
            Operation::Send => self.starts_message(),
            Operation::Write => self.headers() & has::IMMEDIATE != 0,
            _ => false,
        }
    }

    /// Where `header` starts, counted from the end of the base transport header.
    #[inline]
    pub(super) fn offset_of(self, header: u8) -> Option<usize> {
        let headers = self.headers();
        (headers & header != 0).then(|| has::LEN_OF[usize::from(headers & (header - 1))].into())
    }

    #[inline]
    pub(super) fn extension_len(self) -> usize {
        has::LEN_OF[usize::from(self.headers())].into()
    }
}
