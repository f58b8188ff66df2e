//! What Claude Code itself would decide about a tool call.

pub mod claude_view;
pub mod decision;
pub mod operands;
pub mod read_only;
