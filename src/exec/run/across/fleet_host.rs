//! This machine as one of a fleet: what it has been told about the rendezvous that it is at.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use super::{Arrival, ChosenGroup, Instruction, InstructionKind, Report, Searching, TaskResult};
use crate::error::{Error, Result};
use crate::model::Launcher;
use crate::process::stop;

pub struct FleetHost {
    pub host: String,
    /// Absent if it is the fleet's only host.
    pub builds: Option<Arc<dyn crate::exec::BuildExchange>>,
    /// Absent where no launcher reaches the other hosts.
    pub launcher: Option<Launcher>,
    report: Box<dyn Fn(Report) + Send + Sync>,
    inbox: Mutex<Inbox>,
    has_news: Condvar,
    /// Ends the launcher of the rendezvous that this host leads.
    pub is_cancelled: AtomicBool,
}

#[derive(Default)]
struct Inbox {
    /// Instructions for any other come too late.
    rendezvous: String,
    pending: VecDeque<InstructionKind>,
    why_cancelled: Option<String>,
    points: HashMap<String, PointState>,
}

/// The latest try of a point whose tasks each host starts itself.
#[derive(Default)]
struct PointState {
    must_stop: Arc<AtomicBool>,
    /// The failure that the head heard of first. The others are likely to follow from it.
    first_failure: Option<String>,
    results: Vec<TaskResult>,
}

impl FleetHost {
    pub fn new(
        host: String,
        launcher: Option<Launcher>,
        report: Box<dyn Fn(Report) + Send + Sync>,
    ) -> FleetHost {
        FleetHost {
            host,
            builds: None,
            launcher,
            report,
            inbox: Mutex::default(),
            has_news: Condvar::new(),
            is_cancelled: AtomicBool::new(false),
        }
    }

    pub fn hear(&self, instruction: Instruction) {
        let mut inbox = self.inbox.lock().unwrap();
        if inbox.rendezvous != instruction.rendezvous {
            return;
        }
        match &instruction.kind {
            InstructionKind::RunTasks { point, .. } => {
                inbox.points.insert(point.clone(), PointState::default());
            }
            InstructionKind::StopTasks { point, cause } => {
                let state = inbox.points.entry(point.clone()).or_default();
                state.must_stop.store(true, SeqCst);
                state.first_failure.get_or_insert_with(|| cause.clone());
            }
            InstructionKind::TasksEnded(result) => {
                inbox.points.entry(result.point.clone()).or_default().results.push(result.clone());
            }
            InstructionKind::Cancelled(cause) => {
                self.is_cancelled.store(true, SeqCst);
                inbox.why_cancelled = Some(cause.clone());
                inbox.points.values().for_each(|state| state.must_stop.store(true, SeqCst));
            }
            InstructionKind::Lock { .. }
            | InstructionKind::Lead { .. }
            | InstructionKind::Group(_)
            | InstructionKind::Finished(_) => {}
        }
        inbox.pending.push_back(instruction.kind);
        self.has_news.notify_all();
    }

    pub fn report(&self, report: Report) {
        (self.report)(report);
    }

    /// Tells the head how this host's tasks of a point have ended, at the present rendezvous.
    pub fn report_tasks(&self, point: &str, failure: Option<String>, rest: TaskResult) {
        let rendezvous = self.inbox.lock().unwrap().rendezvous.clone();
        let result =
            TaskResult { point: point.to_owned(), host: self.host.clone(), failure, ..rest };
        self.report(Report::TasksEnded { rendezvous, result });
    }

    pub fn arrive(&self, arrival: Arrival) {
        let mut inbox = self.inbox.lock().unwrap();
        *inbox = Inbox { rendezvous: arrival.rendezvous.clone(), ..Inbox::default() };
        self.is_cancelled.store(false, SeqCst);
        self.report(Report::Arrived(arrival));
    }

    /// Waits for the head to put this host in a group. None once the search is over.
    pub fn next_group(&self, searching: Searching) -> Result<Option<ChosenGroup>> {
        *self.inbox.lock().unwrap() = Inbox { rendezvous: searching.name(), ..Inbox::default() };
        self.report(Report::Searching(Box::new(searching)));
        self.wait_for(|inbox| match inbox.pending.pop_front()? {
            InstructionKind::Group(group) => Some(group),
            _ => None,
        })
    }

    /// Waits until `take` finds what it looks for, or a signal comes.
    fn wait_for<T>(&self, mut take: impl FnMut(&mut Inbox) -> Option<T>) -> Result<T> {
        let mut inbox = self.inbox.lock().unwrap();
        loop {
            stop::check()?;
            if let Some(found) = take(&mut inbox) {
                return Ok(found);
            }
            inbox = self.has_news.wait_timeout(inbox, Duration::from_millis(250)).unwrap().0;
        }
    }

    pub fn next_instruction(&self) -> Result<InstructionKind> {
        self.wait_for(|inbox| inbox.pending.pop_front())
    }

    /// Why the present rendezvous has been called off.
    pub fn why_cancelled(&self) -> Option<String> {
        self.inbox.lock().unwrap().why_cancelled.clone()
    }

    /// Forgets an earlier try of a point that this host leads.
    pub fn reset(&self, point: &str) {
        self.inbox.lock().unwrap().points.remove(point);
    }

    /// The flag that is set when this host's tasks of a point are to end.
    pub fn stop_flag(&self, point: &str) -> Arc<AtomicBool> {
        let mut inbox = self.inbox.lock().unwrap();
        let flag = inbox.points.entry(point.to_owned()).or_default().must_stop.clone();
        flag.fetch_or(inbox.why_cancelled.is_some(), SeqCst);
        flag
    }

    /// Waits until `count` hosts have told how their tasks of a point ended.
    pub fn results(&self, point: &str, count: usize) -> Result<Vec<TaskResult>> {
        self.wait_for(|inbox| {
            if let Some(cause) = &inbox.why_cancelled {
                return Some(Err(Error::failed(cause)));
            }
            let results = &mut inbox.points.get_mut(point)?.results;
            (results.len() >= count).then(|| Ok(std::mem::take(results)))
        })?
    }

    pub fn first_failure(&self, point: &str) -> Option<String> {
        self.inbox.lock().unwrap().points.get(point)?.first_failure.clone()
    }
}
