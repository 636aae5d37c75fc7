//! The benchmarks. They print figures and judge none.

mod agent;
mod api;
mod classes;
pub mod compare;
mod emulators;
mod fairness;
mod loss;
mod netcheck;
mod paths;
mod soft_roce;
mod speed;
mod start;

use anyhow::{Context, Result, ensure};

/// Gets the benchmark's name, for its logs, and returns one line of figures.
type Measure = dyn Fn(&str) -> Result<String>;

struct Benchmark {
    name: String,
    measure: Box<Measure>,
}

fn benchmark(name: String, measure: impl Fn(&str) -> Result<String> + 'static) -> Benchmark {
    Benchmark { name, measure: Box::new(measure) }
}

#[derive(clap::Args)]
pub struct Args {
    /// Run the benchmarks whose names contain any of these [default: all]
    filters: Vec<String>,
    /// Print the names and run nothing
    #[arg(long)]
    list: bool,
}

impl Args {
    fn selects(&self, name: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|part| name.contains(part))
    }
}

pub fn run(args: &Args) -> Result<()> {
    let groups = [
        speed::rows,
        soft_roce::rows,
        loss::rows,
        classes::rows,
        paths::rows,
        fairness::rows,
        start::rows,
        netcheck::rows,
        emulators::rows,
        api::rows,
        agent::rows,
    ];
    let mut benchmarks: Vec<_> = groups.iter().flat_map(|rows| rows()).collect();
    benchmarks.retain(|row| args.selects(&row.name));
    ensure!(!benchmarks.is_empty(), "no benchmark has such a name; see `bench --list`");
    for Benchmark { name, measure } in benchmarks {
        let figures = if args.list { String::new() } else { measure(&name).with_context(|| name.clone())? };
        println!("{name:<40} {figures}");
    }
    Ok(())
}
