//! Remote servers, over Streamable HTTP or the older HTTP+SSE.
//!
//! rmcp's own transport parses every result into its types, and hides the status and headers that
//! say whether a request was acted on.

mod body;
mod client;
mod cookies;
mod credentials;
mod error;
mod inbound;
pub mod redirect;
pub mod routing;
mod session;
mod sse;
mod transport;

pub use self::body::{body_of, gunzipped, leaving_gzip};
pub use self::client::HttpClient;
pub use self::cookies::Cookies;
pub use self::credentials::Credentials;
pub use self::error::HttpError;
pub use self::session::Session;
pub use self::transport::HttpTransport;
