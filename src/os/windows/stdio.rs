//! The terminal, and stdin and stdout for async use.

use std::fs::File;

use tokio::io::{AsyncRead, AsyncWrite};

pub fn input() -> Box<dyn AsyncRead + Send + Unpin> {
    Box::new(tokio::io::stdin())
}

pub fn output() -> Box<dyn AsyncWrite + Send + Unpin> {
    Box::new(tokio::io::stdout())
}

pub fn terminal() -> std::io::Result<(File, File)> {
    let open = |name| File::options().read(true).write(true).open(name);
    Ok((open("CONIN$")?, open("CONOUT$")?))
}
