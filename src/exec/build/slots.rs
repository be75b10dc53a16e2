//! Shares out the jobs of `-j` among the builds that run at once.

use std::sync::{Condvar, Mutex};

pub struct JobSlots {
    total: usize,
    state: Mutex<Counts>,
    freed: Condvar,
}

struct Counts {
    free: usize,
    /// Builds that are ready, and have neither taken jobs nor turned out to be cached.
    contenders: usize,
}

/// A ready build's place among the contenders, and later its jobs.
pub struct Ticket<'a> {
    jobs: &'a JobSlots,
    taken: usize,
}

impl JobSlots {
    pub fn new(total: usize) -> JobSlots {
        JobSlots {
            total,
            state: Mutex::new(Counts { free: total, contenders: 0 }),
            freed: Condvar::new(),
        }
    }

    pub fn ticket(&self) -> Ticket<'_> {
        self.state.lock().unwrap().contenders += 1;
        Ticket { jobs: self, taken: 0 }
    }
}

impl Ticket<'_> {
    /// Waits for one job, or for a parallel build an equal share. As a share cannot grow later, such
    /// a build does not start on a few left-over jobs.
    pub fn take(&mut self, is_parallel: bool) -> usize {
        let JobSlots { total, state, freed } = self.jobs;
        let least =
            |state: &Counts| if is_parallel { (total / state.contenders.max(4)).max(1) } else { 1 };
        let mut state =
            freed.wait_while(state.lock().unwrap(), |state| state.free < least(state)).unwrap();
        self.taken = if is_parallel { state.free.div_ceil(state.contenders) } else { 1 };
        state.free -= self.taken;
        state.contenders -= 1;
        self.taken
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let mut state = self.jobs.state.lock().unwrap();
        state.free += self.taken;
        state.contenders -= usize::from(self.taken == 0);
        if self.taken > 0 {
            self.jobs.freed.notify_all();
        }
    }
}
