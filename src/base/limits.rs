//! The bridge's fixed limits. The limits that users can change are in `settings`.

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;

pub const CODE_BYTES: usize = MIB;
/// The largest MCP message, tool result or sandbox frame.
pub const MESSAGE_BYTES: usize = 64 * MIB;
pub const JSON_NESTING: usize = 128;
pub const CONFIG_FILE_BYTES: usize = 64 * MIB;
/// The largest OpenAPI description, with all its files. The tools made from it have the same limit.
pub const DESCRIPTION_BYTES: usize = 64 * MIB;
pub const WAITING_RUNS: usize = 256;
/// Limits on replies that the client has not read. Past `UNREAD_BYTES`, new requests are refused.
/// Past `UNREAD_MESSAGES`, they are no longer even read.
pub const UNREAD_BYTES: usize = 16 * MIB;
pub const UNREAD_MESSAGES: usize = 50_000;
/// The largest HTTP request. The longest allowed code fits, however it is escaped.
pub const REQUEST_BYTES: usize = 8 * MIB;
/// The most JSON values in a client's message. Parsing takes some 250 bytes for each, so this keeps
/// a request's memory in proportion to its size.
pub const REQUEST_VALUES: usize = 10_000;
/// Limits for each user of `serve`: open requests, and the bytes of those requests together with
/// unread replies.
pub const REQUESTS_IN_FLIGHT: usize = 128;
pub const BYTES_IN_FLIGHT: usize = 32 * MIB;
/// How fast one user of `serve` may receive results. It is about a sixth of what one thread can
/// relay.
pub const RESULT_BYTES_IN_A_SECOND: usize = 64 * MIB;
/// The most MCP sessions that one user may have. Beyond it, the least recently used is closed.
pub const WINDOWS: usize = 64;
pub const CONNECTIONS: usize = 10_000;
/// How many bytes of results that one sandbox has not read may wait on disk. More waits in memory.
pub const UNREAD_RESULT_BYTES: u64 = 1 << 30;
pub const CALLS_IN_FLIGHT: usize = 64;
pub const IMAGES_IN_A_RUN: usize = 10;
/// The most image data in one reply. As base64 it stays within the 10 MiB that the TypeScript
/// client buffers.
pub const IMAGE_BYTES_IN_A_RUN: usize = 5 * MIB;
/// The longest side of an image. Model APIs refuse a conversation that holds a larger image.
pub const IMAGE_SIDE_PIXELS: usize = 8000;
pub const FILES_IN_A_RUN: usize = 100;
/// The largest delivered file that `resources/read` serves. As base64 it stays within the 10 MiB
/// that the TypeScript client buffers.
pub const SERVED_FILE_BYTES: usize = 7 * MIB;
/// The most that `runtime.last_output()` returns. It fits one message even if fully JSON-escaped.
pub const LAST_OUTPUT_BYTES: usize = 10 * MIB;
pub const INSTALLS_IN_A_RUN: usize = 10;
pub const PACKAGES_IN_AN_INSTALL: usize = 20;
pub const INSTALL_MINUTES: u64 = 15;
/// How many ended jobs are kept. Beyond this, the oldest is deleted.
pub const JOBS: usize = 50;
pub const APPROVAL_REQUESTS: usize = 100;
/// How many closed requests for approval are kept with their answers, and how large they may be.
pub const APPROVAL_HISTORY: usize = 1000;
pub const APPROVAL_HISTORY_BYTES: usize = 16 * MIB;
pub const PLANS: usize = 32;
/// How many bytes a plan's journal keeps of one result, and of all the plan's results together.
pub const PLAN_RESULT_BYTES: usize = 64 * KIB;
pub const PLAN_RESULTS_BYTES: usize = 4 * MIB;
pub const PLAN_WRITES: usize = 10_000;
/// The most bytes of arguments in one plan, or in one call that needs approval.
pub const PLAN_BYTES: usize = 4 * MIB;
pub const SESSION_NAME_CHARS: usize = 128;

pub const SHARED_MEMORY_BYTES: usize = 64 * MIB;
