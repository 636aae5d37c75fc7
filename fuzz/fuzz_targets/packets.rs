#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| farqp_fuzz::packets::run(input));
