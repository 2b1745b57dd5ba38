//! The rules that confine a local server.

/// Stands for the home of a server's instance under `serve`, until that instance starts.
pub const OWN_HOME: &str = "${userHome}";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Confinement {
    /// Whether `serve` starts the server, which is then kept from all that is other users'.
    pub is_for_a_team: bool,
    pub allow_write: Vec<String>,
    pub deny_read: Vec<String>,
    pub deny_write: Vec<String>,
    pub has_network: bool,
    /// The values in the entry's `env`, before any user's secrets are filled in. A file that they
    /// name may be read, and a user must not be able to choose it.
    pub env_values: Vec<String>,
}

impl Confinement {
    /// Says that a server is confined, and how it can be given more.
    pub fn explanation(&self) -> String {
        let (who, limits) = match self.is_for_a_team {
            true => ("operator", "its own home and the folders that its entry names"),
            false => ("user", "the folders that its \"sandbox\" names"),
        };
        let network = match self.has_network {
            true => "",
            false => {
                ". It has no network, even to download itself, unless \"sandbox.network.allowedDomains\" is [\"*\"]"
            }
        };
        format!(
            "it is confined, and can write only in {limits}; the {who} can give it a folder in \
             \"sandbox.filesystem.allowWrite\"{network}"
        )
    }

    /// Whether a server's error reads as if its confinement caused it.
    pub fn may_have_caused(&self, error: &[u8]) -> bool {
        const OF_FILES: &[&str] =
            &["EACCES", "EPERM", "EROFS", "ermission denied", "not permitted", "only file system"];
        const OF_THE_NETWORK: &[&str] = &["EAI_AGAIN", "fetch failed", "name resolution"];
        let mut signs = OF_FILES.iter().chain(OF_THE_NETWORK.iter().filter(|_| !self.has_network));
        signs.any(|sign| memchr::memmem::find(error, sign.as_bytes()).is_some())
    }
}
