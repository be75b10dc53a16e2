//! Ends a run: judges it, and completes its record.

use jiff::Timestamp;

use crate::analysis::{Assessment, Criteria, assess};
use crate::error::{Error, Exit};
use crate::record::{Record, Recorder};

/// A run that has ended.
pub struct Finished {
    pub record: Record,
    pub assessment: Assessment,
    /// Why the record is not whole.
    pub unsaved: Option<Error>,
}

impl Finished {
    pub fn judge(record: Record, criteria: Criteria) -> Finished {
        Finished { assessment: assess(&record, criteria), record, unsaved: None }
    }

    /// The exit status, or the error if the record is not whole.
    pub fn exit(self) -> Result<Exit, Error> {
        self.unsaved.map_or(Ok(self.assessment.exit), Err)
    }
}

/// `so_far` is the status that anything outside the record calls for, such as a signal.
pub fn conclude(recorder: Recorder, so_far: Exit, at: Timestamp) -> Finished {
    let mut record = recorder.take_record(at, so_far);
    let mut assessment = assess(&record, Criteria::default());
    let saved = recorder.save_tables(&assessment.tables);
    let failed = Some(so_far.worst(Exit::Failed).code());
    let mut exit = assessment.exit;
    if saved.is_err() {
        (exit, record.run.own_exit) = (exit.worst(Exit::Failed), failed);
    }
    let unsaved = recorder.finish(&mut record, at, exit).and(saved).err();
    if unsaved.is_some() {
        (record.run.exit, record.run.own_exit) = (Some(exit.worst(Exit::Failed).code()), failed);
        assessment = assess(&record, Criteria::default());
    }
    Finished {
        record,
        assessment,
        unsaved: unsaved.map(|error| error.during("a part of the record could not be written")),
    }
}
