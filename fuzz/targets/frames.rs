//! The line reader and the frame parser.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| mcp_bridge::properties::check_frames(bytes));
