#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| dutbroker_actors::fuzz::clean_text(bytes));
