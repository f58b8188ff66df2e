//! Every source of deny rules that Claude Code obeys is held, or named at launch.
