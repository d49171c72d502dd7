//! `cargo benchmark`: the controller's time, AWS calls, CPU and memory, with hollow Nodes on a real API server.

mod arrivals;
mod hollow;
mod meter;
mod nodes;
mod services;
mod table;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use testbed::tools::{self, CONTROLLER};
use testbed::{Bed, Launch};

const AWS_LATENCY: Duration = Duration::from_millis(30);

/// Measures the controller against real etcd and kube-apiserver and a simulated AWS account, all on loopback.
///
/// The tables go to standard output as Markdown. Progress, with the AWS calls by action, goes to standard error.
#[derive(Parser)]
#[command(bin_name = "cargo benchmark")]
struct Options {
    /// The parts to run
    #[arg(default_values = ["nodes", "services"])]
    parts: Vec<Part>,

    /// Measure this binary rather than build a release
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,

    /// The sizes of cluster for the `nodes` part
    #[arg(long, value_name = "COUNTS", value_delimiter = ',', default_value = "500,5000")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=20_000))]
    nodes: Vec<u16>,

    /// The number of Services for the `services` part
    #[arg(long, value_name = "COUNT", default_value_t = 100)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1000))]
    services: u16,

    /// Whom to measure. The in-tree provider takes part in `services` only
    #[arg(long, value_delimiter = ',', default_value = "aws,aws/v2,in-tree")]
    providers: Vec<Provider>,

    /// The longest that one step may take; the table then says how far it got
    #[arg(long, value_name = "SECONDS", default_value_t = 900)]
    limit: u32,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Initialise a cluster's Nodes at once, and then some one by one
    Nodes,
    /// Create load balancers, restart, and add Nodes
    Services,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Provider {
    Aws,
    #[value(name = "aws/v2")]
    V2,
    InTree,
}

impl Provider {
    fn name(self) -> &'static str {
        match self {
            Self::Aws => "aws",
            Self::V2 => "aws/v2",
            Self::InTree => "in-tree",
        }
    }

    /// As the administrator, whose requests cost the API server no audit log.
    fn launch(self, bed: &Bed) -> Launch {
        let ours = || bed.controller().identity(bed.admin_identity()).without_flag("--v");
        match self {
            Self::Aws => ours(),
            Self::V2 => ours().v2(),
            Self::InTree => bed.in_tree_provider(),
        }
    }
}

/// What all measurements share.
struct Setup {
    program: PathBuf,
    limit: Duration,
}

impl Setup {
    /// On a new control plane, so that no measurement pays for what an earlier one left in etcd.
    async fn bed(&self) -> Result<Bed> {
        testbed::end_idle_control_planes();
        let bed = Bed::try_new(&self.program).await?;
        bed.aws.configure(|settings| settings.latency = AWS_LATENCY);
        Ok(bed)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    ensure!(cfg!(target_os = "linux"), "the benchmark reads CPU time and memory from /proc, and so needs Linux");
    let program = match &options.binary {
        Some(path) => path.canonicalize().with_context(|| format!("cannot find --binary {}", path.display()))?,
        None => tools::build_controller(&["--release", "--bin", CONTROLLER]).await?,
    };
    if options.parts.contains(&Part::Services) && options.providers.contains(&Provider::InTree) {
        tools::in_tree_provider()?;
    }
    println!(
        "A binary of {:.1} MB on {} cores, which it shares with etcd, kube-apiserver and the simulator.\n\
         AWS answers in {AWS_LATENCY:?} and has its default token buckets.",
        program.metadata()?.len() as f64 / 1e6,
        std::thread::available_parallelism()?,
    );

    let setup = Setup { program, limit: Duration::from_secs(options.limit.into()) };
    for part in &options.parts {
        let started = Instant::now();
        let section = match part {
            Part::Nodes => nodes::report(&setup, &options.nodes, &options.providers).await?,
            Part::Services => services::report(&setup, options.services.into(), &options.providers).await?,
        };
        println!("\n{section}");
        eprintln!("This part took {:.0?}.", started.elapsed());
    }
    Ok(())
}
