//! `pipe run --hosts`, `--slurm` and `--kubernetes`, on clusters that `tests/beds/` starts for each test.

mod across;
mod cache;
pub mod cluster;
mod direct;
mod hangs;
mod kubernetes;
mod link;
mod own_node;
mod search;
mod search_clusters;
mod slurm;
mod slurm_faults;
mod ssh;
mod ssh_faults;
mod usage;
mod verdict;

pub use verdict::fleet as local_hosts;

/// Each host's figure is `$FIGURE`, or 100.
pub const FIGURES: &str = r#"
[step.measure]
run = 'echo "v=${FIGURE:-100}"'

[step.figures]
from = "measure"
extract = 'v=(?<v>\S+)'
metric.v = { unit = "GB/s" }
"#;

/// Two points. On the hosts that match `$STUCK`, the second goes on until `shared/go` exists. Each
/// start and each cleanup adds a line to a file in `shared/`.
const STUCK: &str = r#"
[step.measure]
sweep.n = [1, 2]
run = '''
echo {{ n }} >>"$SHARED/$(hostname).starts"
if [[ {{ n }} == 2 && $(hostname) == ${STUCK:-} ]]; then
    setsid sleep 601 &
    touch "$SHARED/$(hostname).stuck"
    until [[ -e $SHARED/go ]]; do sleep 0.1; done
fi
echo v=100
'''
cleanup = 'echo {{ n }} >>"$SHARED/$(hostname).cleanups"'

[step.figures]
from = "measure"
extract = 'v=(?<v>\S+)'
metric.v = { unit = "GB/s" }
"#;
