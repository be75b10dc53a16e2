//! What the head and a node say to each other.

use std::ffi::OsString;
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::exec::{Instruction, Notice, Peer, Report};
use crate::model::{BuildOrigin, Launcher};

/// What one node is to do.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub host: String,
    pub hosts: Vec<String>,
    /// The id of the bundle that has the recipes and their sources.
    pub bundle: String,
    /// The options of the run that apply on a node.
    pub options: serde_json::Value,
    pub no_wait: bool,
    pub round: Option<crate::model::FurtherRound>,
    pub launcher: Option<Launcher>,
    /// After so long without a word, each end takes the other for gone.
    pub patience: Duration,
}

#[derive(Serialize, Deserialize)]
pub enum ToNode {
    Order(Box<Order>),
    /// So many bytes follow.
    Bundle(u64),
    Instruction(Instruction),
    Build(BuildReply),
    Alive,
    Stop,
    /// The head has the whole record.
    Received,
}

#[derive(Serialize, Deserialize)]
pub enum FromNode {
    Hello(Peer),
    /// The time by its own clock.
    Clock(jiff::Timestamp),
    WantBundle,
    Status(Status),
    Notice(Notice),
    /// What its record has at this path.
    Entry(OsString, RecordEntry),
    Report(Report),
    Build(Box<BuildRequest>),
    Alive,
    Done(Done),
}

/// What a node is doing now.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    /// The label of the step that it has been at for the longest.
    pub step: Option<String>,
    pub line: String,
}

/// A node's last message.
#[derive(Serialize, Deserialize)]
pub struct Done {
    pub exit_code: u8,
    /// What kept it from running, if anything did.
    pub error: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub enum RecordEntry {
    /// A part of a file, whose bytes follow.
    File {
        part: Range<u64>,
        mode: u32,
    },
    Folder {
        mode: u32,
    },
    Link {
        target: OsString,
    },
}

/// What a node says of one build. Each but `GiveUp` gets one [`BuildReply`] with the same number.
#[derive(Serialize, Deserialize)]
pub struct BuildRequest {
    pub number: u64,
    pub key: String,
    pub kind: RequestKind,
}

#[derive(Serialize, Deserialize)]
pub enum RequestKind {
    /// With the copy that the node has.
    Ask(Option<BuildOrigin>),
    /// So many bytes of the node's copy follow.
    Archive(BuildOrigin, u64),
    GiveUp,
}

#[derive(Serialize, Deserialize)]
pub struct BuildReply {
    pub number: u64,
    pub kind: ReplyKind,
}

/// As [`crate::exec::BuildAnswer`].
#[derive(Serialize, Deserialize)]
pub enum ReplyKind {
    Keep,
    Build,
    Send,
    AskAgain,
    /// So many bytes of the copy for all follow.
    Take(Box<BuildOrigin>, u64),
}
