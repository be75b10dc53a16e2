//! Which of a point's executions is meant.

#[derive(Clone, Copy, Debug)]
pub enum Turn {
    WarmUp(u32),
    Repeat(u32),
}

impl Turn {
    pub fn in_file_name(self) -> String {
        match self {
            Turn::WarmUp(number) => format!("warmup{number}"),
            Turn::Repeat(number) => number.to_string(),
        }
    }
}
