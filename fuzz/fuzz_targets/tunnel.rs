#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| farqp_fuzz::tunnel::run(input));
