//! Bounds on input, far above real use, past which `pipe` refuses rather than hangs or swells.
//! `docs/limits.md` lists them.

use std::time::Duration;

pub const RECIPE_BYTES: u64 = 16 << 20;
pub const INCLUDE_DEPTH: usize = 16;
pub const INCLUDED_FILES: usize = 256;
pub const SUITE_RECIPES: usize = 256;
/// Points of all steps of all the recipes of a run together.
pub const POINTS: usize = 200_000;
pub const EXECUTIONS_PER_POINT: u32 = 100_000;
/// Work in one template: about one unit per instruction or 64 bytes of data.
pub const TEMPLATE_FUEL: u64 = 500_000;
pub const TEMPLATE_OUTPUT_BYTES: usize = 4 << 20;
/// Operators in one expression, which bounds the depth of every recursion over it.
pub const EXPRESSION_TOKENS: usize = 500;
/// Params whose defaults each use the next.
pub const PARAM_DEPTH: usize = 100;
pub const LINE_BYTES: usize = 1 << 20;
pub const JSON_BYTES: usize = 64 << 20;
/// Mistakes shown for one recipe.
pub const MISTAKES: usize = 50;
pub const HOSTS: usize = 20_000;
pub const HOST_NAME_BYTES: usize = 300;
pub const HOSTS_FILE_BYTES: u64 = 16 << 20;
/// What a host's login scripts and prelude print.
pub const LOGIN_OUTPUT_BYTES: u64 = 16 << 20;
/// How long a host gets to stop before its scheduler ends it: the five minutes of a cleanup, and a margin.
pub const STOPPING_A_HOST: Duration = Duration::from_secs(330);
