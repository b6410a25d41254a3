#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| responses_bridge::fuzzing::messages(input));
