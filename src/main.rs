//! The `mcp-bridge` command.

fn main() -> std::process::ExitCode {
    mcp_bridge::main()
}
