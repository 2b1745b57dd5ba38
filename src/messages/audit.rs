//! Messages for the Audit actor. The records themselves wait in its bounded queue.

use crate::audit::Wake;
use crate::base::problem::Result;

pub enum AuditMessage {
    Wake(Wake),
    Written(Result<()>),
}
