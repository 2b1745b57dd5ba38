//! The result of one of `doctor`'s checks.

use serde::Serialize;

use crate::base::problem::Problem;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    Skipped,
    Warning,
    Failed,
}

#[derive(Clone, Serialize)]
pub struct Check {
    pub subject: String,
    pub verdict: Verdict,
    #[serde(flatten)]
    pub finding: Problem,
}

pub fn check(subject: impl Into<String>, verdict: Verdict, finding: Problem) -> Check {
    Check { subject: subject.into(), verdict, finding: finding.for_the_user() }
}

pub fn ok(subject: impl Into<String>, finding: impl Into<String>) -> Check {
    check(subject, Verdict::Ok, Problem::new(finding))
}
