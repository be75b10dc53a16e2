//! `pipe probe`

use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;

use super::flags::one_of;
use crate::error::{Error, Exit, Result};
use crate::machine::facts::Facts;
use crate::probe::collectives::{self, Operation, Place};
use crate::probe::{Element, Report, burn, copy, gemm, hbm, host_memory, links, memory};
use crate::render;
use crate::text::{parse_bytes, parse_duration};

/// Run one of the built-in tests that recipes use. It needs only the GPU's driver
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pipe probe hbm
  CUDA_VISIBLE_DEVICES=3 pipe probe burn --duration 1m

It exits 3 if a result is wrong. `pipe run accept` runs these tests on every GPU, and judges them.")]
pub struct Arguments {
    #[command(subcommand)]
    test: Test,
}

#[derive(clap::Subcommand)]
enum Test {
    /// The bandwidth of the first GPU's memory
    Hbm,
    /// Copies between the host and the first GPU
    Copy {
        /// Time the copies while no other GPU's are timed
        #[arg(long)]
        take_turns: bool,
        #[command(flatten)]
        proof: Proof,
    },
    /// Copies between each pair of GPUs
    Links {
        #[command(flatten)]
        proof: Proof,
    },
    /// Patterns in all the free memory of the first GPU
    Memory {
        /// Each has ten patterns
        #[arg(long, default_value_t = 3, value_parser = value_parser!(u64).range(1..=10_000))]
        rounds: u64,
        #[command(flatten)]
        proof: Proof,
    },
    /// The speed of matrix products on the first GPU
    Gemm {
        /// The type of the inputs
        #[arg(long, default_value = "fp16", value_parser = one_of(&[Element::Fp16, Element::Fp8].map(|it| (it.name(), it))))]
        dtype: Element,
        /// M, N and K. Beyond 32768, rounding would blunt the check
        #[arg(long, default_value_t = 8192, value_parser = value_parser!(u64).range(16..=32_768))]
        size: u64,
        /// The length of the warm-up, and again of the timed products
        #[arg(long, default_value = "2", value_parser = parse_duration)]
        seconds: Duration,
        #[command(flatten)]
        library: CublasLt,
    },
    /// An unbroken load on the first GPU, with every result compared
    Burn {
        /// How long it lasts
        #[arg(long, default_value = "15s", value_parser = parse_duration)]
        duration: Duration,
        /// The time for each row
        #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = parse_duration)]
        every: Duration,
        #[command(flatten)]
        library: CublasLt,
        #[command(flatten)]
        proof: Proof,
    },
    /// NCCL's collectives between all GPUs, of this host or of several
    Collectives {
        /// The library [default: the fact cuda.nccl]
        #[arg(long, value_name = "FILE")]
        nccl: Option<PathBuf>,
        /// Separated by commas
        #[arg(
            long,
            value_delimiter = ',',
            default_value = "all_reduce,all_gather,reduce_scatter,all_to_all"
        )]
        #[arg(value_parser = one_of(&Operation::ALL.map(|it| (it.name(), it))))]
        operations: Vec<Operation>,
        /// In bytes, separated by commas
        #[arg(long, value_delimiter = ',', default_value = "1M,1G", value_parser = parse_size)]
        sizes: Vec<u64>,
        /// The time for each operation and size
        #[arg(long, default_value = "0.2", value_parser = parse_duration)]
        seconds: Duration,
        /// Meet other hosts, as $RANK, $WORLD_SIZE, $MASTER_ADDR and $MASTER_PORT say
        #[arg(long)]
        across_hosts: bool,
        #[command(flatten)]
        proof: Proof,
    },
    /// The bandwidth of the CPU's memory. It needs no GPU
    HostMemory {
        /// Each has its own part of the arrays [default: the CPUs]
        #[arg(long, value_parser = value_parser!(u16).range(1..=4096))]
        threads: Option<u16>,
        /// The size of each of the three arrays
        #[arg(long, default_value_t = 1024, value_parser = value_parser!(u32).range(1..=1 << 18))]
        mib: u32,
        /// How long it goes on making rounds
        #[arg(long, default_value = "0.75", value_parser = parse_duration)]
        seconds: Duration,
    },
}

#[derive(clap::Args)]
struct Proof {
    /// Spoil one bit on purpose, to see that it is found
    #[arg(long)]
    flip_a_bit: bool,
}

#[derive(clap::Args)]
struct CublasLt {
    /// The library, or `none` for pipe's own kernel [default: the fact cuda.cublaslt]
    #[arg(long, value_name = "FILE")]
    cublaslt: Option<PathBuf>,
}

impl CublasLt {
    fn path(self) -> Option<PathBuf> {
        self.cublaslt.or_else(|| installed("cuda.cublaslt")).filter(|path| path != "none")
    }
}

/// Without a working driver there is none, and the test then says what is wrong with that.
fn installed(fact: &str) -> Option<PathBuf> {
    Facts::default().get(fact).ok()?.as_str().map(PathBuf::from)
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    let size = parse_bytes(text).filter(|size| (1..=1 << 40).contains(size));
    size.ok_or("expected a size from 1 to 1T, such as 64M")
}

pub fn run(arguments: Arguments) -> ! {
    let mut exit = Exit::Ok;
    if let Err(error) = carry_out(arguments.test) {
        // As one plain line, which a recipe's `reject` can take into the verdict.
        let help = error.problems[0].help.iter().map(|help| format!("; {help}"));
        render::say(format!("error: {}{}", error.headline(), String::from_iter(help)));
        exit = error.exit;
    }
    // SAFETY: every line has been flushed. The libraries' exit handlers could wait for ever for a GPU
    // that is stuck.
    unsafe { libc::_exit(exit.code().into()) }
}

fn carry_out(test: Test) -> Result<()> {
    let report = Report(|line| render::to_stdout(|out| writeln!(out, "{line}")));
    match test {
        Test::Hbm => hbm::measure(report)?,
        Test::Copy { take_turns, proof } => copy::measure(take_turns, proof.flip_a_bit, report)?,
        Test::Links { proof } => links::measure(proof.flip_a_bit, report)?,
        Test::Memory { rounds, proof } => memory::test(rounds, proof.flip_a_bit, report)?,
        Test::Gemm { dtype, size, seconds, library } => {
            let (cublaslt, seconds) = (library.path(), seconds.as_secs_f64());
            let request = gemm::Request { cublaslt, input: dtype, shape: [size; 3], seconds };
            gemm::measure(&request, report)?
        }
        Test::Burn { duration, every, library, proof } => {
            if every.is_zero() {
                return Err(Error::usage("--every must be more than 0"));
            }
            let (cublaslt, flips_a_bit) = (library.path(), proof.flip_a_bit);
            burn::load(burn::Request { cublaslt, duration, every, flips_a_bit }, report)?
        }
        Test::Collectives { nccl, operations, sizes, seconds, across_hosts, proof } => {
            let request = collectives::Request {
                place: across_hosts.then(Place::from_variables).transpose()?,
                nccl: nccl.or_else(|| installed("cuda.nccl")),
                operations,
                sizes,
                seconds: seconds.as_secs_f64(),
                flips_a_bit: proof.flip_a_bit,
            };
            return collectives::measure(request, report);
        }
        Test::HostMemory { threads, mib, seconds } => {
            let threads = threads.map_or_else(crate::process::thread::cpu_count, usize::from);
            let request = host_memory::Request { threads, mib: mib as usize, duration: seconds };
            host_memory::measure(&request, report)?
        }
    }
    report.passed()
}
