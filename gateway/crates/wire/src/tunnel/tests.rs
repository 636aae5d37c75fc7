use super::*;

fn fragment(message: u64, message_len: usize, offset: usize, bytes: &[u8]) -> Fragment<'_> {
    Fragment { stream: 2, message, message_len, offset, bytes }
}

fn every_kind() -> Vec<Frame<'static>> {
    let bitmap = &[0b1110_1111, 0b1];
    vec![
        Frame::Fragment(fragment(70, 9, 6, b"end")),
        Frame::Fragment(fragment(71, 5, 0, b"whole")),
        Frame::Fragment(fragment(72, 300, 0, b"start")),
        Frame::Ping(Ping { floor: 2, credit_bytes: 3 }),
        Frame::Report(Report {
            path: 1,
            first: 3,
            bitmap_start: 8,
            last: 16,
            bitmap,
            arrived_ns: 1,
            delay_us: 9,
            marked: 4,
            late: 5,
        }),
        Frame::Repaired { path: 1, newest: 7, whole: 5 },
        Frame::End { stream: 2, messages: 0 },
        Frame::Credit { stream: 4, released: 16_384 },
        Frame::Challenge(1),
        Frame::Response(2),
        Frame::Probe,
        Frame::Shard(Shard { block: 0x1_0000_0002, index: 129, data_count: 48, bytes: b"xy" }),
    ]
}

const EVERY_KIND: &str = "12024046090603656e64 110577686f6c65 13412c057374617274 010203 \
    02010000000000000001090405030509ef01 0301070000000000000005 040200 050480004000 060000000000000001 \
    070000000000000002 09 08010000000281307879";

#[test]
fn frames_have_these_bytes() {
    let known = hex::decode(EVERY_KIND.replace(' ', "")).unwrap();
    let mut out = [0; 200];
    let mut writer = FrameWriter::new(&mut out);
    assert!(every_kind().into_iter().all(|frame| writer.push(frame)));
    assert_eq!(writer.written(), known);
    assert_eq!(Frames::new(&known).collect::<Result<Vec<_>, _>>(), Ok(every_kind()));
}

#[test]
fn damaged_frames_never_break_the_views_promises() {
    let known = hex::decode(EVERY_KIND.replace(' ', "")).unwrap();
    for (at, byte) in (0..known.len()).flat_map(|at| (0..=u8::MAX).map(move |byte| (at, byte))) {
        let mut damaged = known.clone();
        damaged[at] = byte;
        for frame in Frames::new(&damaged).chain(Frames::new(&damaged[..=at])).flatten() {
            match frame {
                Frame::Fragment(f) => {
                    assert!(!f.bytes.is_empty() && f.offset + f.bytes.len() <= f.message_len)
                }
                Frame::Report(r) => {
                    assert!(r.first <= r.last && r.bitmap_start + 8 * r.bitmap.len() as u64 > r.last)
                }
                _ => {}
            }
        }
    }
}

#[test]
fn a_cut_fills_the_datagram() {
    let message = [7; 4140];
    for room in 100..1500 {
        let mut out = vec![0; room];
        let mut writer = FrameWriter::new(&mut out);
        let taken = writer.push_cut(fragment(1 << 20, 4140, 0, &message));
        assert_eq!(writer.room(), 0);
        assert_eq!(writer.push_cut(fragment(1 << 20, 4140, taken, &message[taken..])), 0);
        let expected = Frame::Fragment(fragment(1 << 20, 4140, 0, &message[..taken]));
        assert_eq!(Frames::new(&out).next(), Some(Ok(expected)));
    }
}

#[test]
fn packet_numbers_cross_the_32_bit_boundary() {
    let header = |number| DataHeader { path: 3, session: 0x0102_0304, number };
    assert_eq!(header(5).packet_number(0xffff_fff0), 0x1_0000_0005);
    assert_eq!(header(0xffff_fff0).packet_number(0x1_0000_0005), 0xffff_fff0);
    assert_eq!(header(0xffff_fff0).packet_number(0), 0xffff_fff0);
    let datagram = [&header(5).to_bytes()[..], &[0; TAG_LEN]].concat();
    assert_eq!(datagram[..9], [3, 1, 2, 3, 4, 0, 0, 0, 5]);
    assert_eq!(DataHeader::parse(&datagram), Some(header(5)));
    assert_eq!(DataHeader::parse(&datagram[1..]), None);
}
