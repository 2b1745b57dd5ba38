//! The fixed limits. Those that users can change are in `settings`.

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;

pub const CODE_BYTES: usize = MIB;
/// One MCP message, tool result or sandbox frame.
pub const MESSAGE_BYTES: usize = 64 * MIB;
pub const JSON_NESTING: usize = 128;
pub const CONFIG_FILE_BYTES: usize = 64 * MIB;
/// An OpenAPI description with all its files, and again the tools that are made of it.
pub const DESCRIPTION_BYTES: usize = 64 * MIB;
pub const WAITING_RUNS: usize = 256;
/// Replies that the client has not read. Past the first limit requests are refused, and past the
/// second they are left unread.
pub const UNREAD_BYTES: usize = 16 * MIB;
pub const UNREAD_MESSAGES: usize = 50_000;
/// One HTTP request. The longest code fits, however it is escaped.
pub const REQUEST_BYTES: usize = 8 * MIB;
/// Of one user of `serve`: open requests, and their bytes with those of unread replies.
pub const REQUESTS_IN_FLIGHT: usize = 128;
pub const BYTES_IN_FLIGHT: usize = 32 * MIB;
/// Of one user of `serve`. It is about a sixth of what the bridge's one thread can relay.
pub const RESULT_BYTES_IN_A_SECOND: usize = 64 * MIB;
/// The MCP sessions of one user. The least recently used makes way.
pub const WINDOWS: usize = 64;
pub const CONNECTIONS: usize = 10_000;
/// What one sandbox has not read may wait on disk. Any more waits in memory.
pub const UNREAD_RESULT_BYTES: u64 = 1 << 30;
pub const CALLS_IN_FLIGHT: usize = 64;
pub const IMAGES_IN_A_RUN: usize = 10;
/// As base64 this stays within the 10 MiB that the TypeScript client buffers.
pub const IMAGE_BYTES_IN_A_RUN: usize = 5 * MIB;
/// Model APIs refuse a conversation that holds an image with a longer side.
pub const IMAGE_SIDE_PIXELS: usize = 8000;
pub const FILES_IN_A_RUN: usize = 100;
/// A delivered file that `resources/read` serves. As base64 this too stays within 10 MiB.
pub const SERVED_FILE_BYTES: usize = 7 * MIB;
/// What `runtime.last_output()` returns. With JSON's longest escapes it still fits one message.
pub const LAST_OUTPUT_BYTES: usize = 10 * MIB;
pub const INSTALLS_IN_A_RUN: usize = 10;
pub const PACKAGES_IN_AN_INSTALL: usize = 20;
pub const INSTALL_MINUTES: u64 = 15;
/// Ended ones. The oldest makes way.
pub const JOBS: usize = 50;
pub const APPROVAL_REQUESTS: usize = 100;
/// How many closed requests for approval are kept with their answers, and how large they may be.
pub const APPROVAL_HISTORY: usize = 1000;
pub const APPROVAL_HISTORY_BYTES: usize = 16 * MIB;
pub const PLANS: usize = 32;
/// What a journal keeps of one result, and of all of a plan's.
pub const PLAN_RESULT_BYTES: usize = 64 * KIB;
pub const PLAN_RESULTS_BYTES: usize = 4 * MIB;
pub const PLAN_WRITES: usize = 10_000;
/// The arguments of one plan, or of one call that needs approval.
pub const PLAN_BYTES: usize = 4 * MIB;
pub const SESSION_NAME_CHARS: usize = 128;

pub const SHARED_MEMORY_BYTES: usize = 64 * MIB;
