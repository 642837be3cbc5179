#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| dutbroker_actors::fuzz::audit_reader(bytes));
