//! The benchmarks. They print figures and judge none.

mod soft_roce;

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

pub fn run(args: &Args) -> Result<()> {
    let mut benchmarks = soft_roce::rows();
    benchmarks
        .retain(|row| args.filters.is_empty() || args.filters.iter().any(|part| row.name.contains(part)));
    ensure!(!benchmarks.is_empty(), "no benchmark has such a name; see `bench --list`");
    for Benchmark { name, measure } in benchmarks {
        let figures = if args.list { String::new() } else { measure(&name).with_context(|| name.clone())? };
        println!("{name:<40} {figures}");
    }
    Ok(())
}
