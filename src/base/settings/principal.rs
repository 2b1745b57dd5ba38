//! Who a tenant acts for, and what that person may do.

/// Who is calling. The role is private, so that code asks for the permission that it needs.
#[derive(Debug, Clone)]
pub struct Principal(Role);

#[derive(Debug, Clone, PartialEq)]
enum Role {
    Owner,
    Operator,
    Member { name: String, site: String, is_admin: bool },
}

impl Principal {
    /// The one user of a bridge on stdio, or of a command.
    pub const OWNER: Self = Self(Role::Owner);
    /// Whoever runs `serve`, and so owns its configuration and its shared servers.
    pub const OPERATOR: Self = Self(Role::Operator);

    /// One user of `serve`, who has no shell on its machine, and only the console at `site`.
    pub fn member(name: &str, site: &str, is_admin: bool) -> Self {
        Self(Role::Member { name: name.to_owned(), site: site.to_owned(), is_admin })
    }

    /// The name under which a user of `serve` signed in. Nobody else has one.
    pub fn user_name(&self) -> Option<&str> {
        if let Role::Member { name, .. } = &self.0 { Some(name) } else { None }
    }

    /// What a message to the model calls this person.
    pub fn title(&self) -> &'static str {
        if self.0 == Role::Operator { "bridge's operator" } else { "user" }
    }

    /// Whether they may use the bridge's machine: run its commands, work in its directories, and
    /// see its configuration and its health.
    pub fn may_use_host(&self) -> bool {
        !matches!(self.0, Role::Member { .. })
    }

    pub fn may_read_all_users_logs(&self) -> bool {
        matches!(self.0, Role::Member { is_admin: true, .. })
    }

    pub fn may_share_workflows(&self) -> bool {
        !matches!(self.0, Role::Member { is_admin: false, .. })
    }

    /// Whether they may use a folder that `folders.toml` grants to `users`.
    pub fn may_use_grant_for(&self, users: &[String]) -> bool {
        match &self.0 {
            Role::Owner => users.is_empty(),
            Role::Operator => false,
            Role::Member { name, .. } => users.iter().any(|user| user == name || user == "*"),
        }
    }

    /// Whether they keep secrets and logins of their own, apart from the configuration's.
    pub fn has_own_credentials(&self) -> bool {
        matches!(self.0, Role::Member { .. })
    }

    /// Whether other people use the same bridge, as under `serve`.
    pub fn shares_the_bridge(&self) -> bool {
        self.0 != Role::Owner
    }

    /// The address of a page of their console, if the bridge serves one for them.
    pub fn console_page(&self, path: &str) -> Option<String> {
        if let Role::Member { site, .. } = &self.0 { Some(format!("{site}{path}")) } else { None }
    }

    pub fn server_page(&self, server: &str) -> Option<String> {
        let query = serde_urlencoded::to_string([("name", server)]).ok()?;
        self.console_page(&format!("/server?{query}"))
    }
}
