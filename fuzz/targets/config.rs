//! Every config format and dialect.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| mcp_bridge::properties::check_config(bytes));
