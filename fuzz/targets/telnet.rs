#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| dutbroker_actors::fuzz::telnet(bytes));
