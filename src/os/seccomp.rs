//! Builds seccomp filters.

use std::collections::BTreeMap;

use libc::{c_int, c_long};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};

/// For each system call, the rules of which one must match. A call with no rules always matches.
pub type Rules = BTreeMap<c_long, Vec<SeccompRule>>;

/// Builds a filter that takes the action `listed` for the calls that match, and `others` otherwise.
pub fn filter(
    rules: Rules,
    others: SeccompAction,
    listed: SeccompAction,
) -> Result<BpfProgram, BackendError> {
    SeccompFilter::new(rules, others, listed, std::env::consts::ARCH.try_into()?)?.try_into()
}

/// Builds a rule that matches when every `(argument, comparison, value)` condition holds.
pub fn when(conditions: &[(u8, SeccompCmpOp, c_int)]) -> Result<SeccompRule, BackendError> {
    let conditions = conditions.iter().map(|(argument, comparison, value)| {
        SeccompCondition::new(*argument, SeccompCmpArgLen::Dword, comparison.clone(), *value as u64)
    });
    SeccompRule::new(conditions.collect::<Result<_, _>>()?)
}
