//! farqp beside its peers: repeats every row, and writes the results into the docs.

mod bed;
mod cable;
mod carrier;
mod cost;
mod lossy;
mod page;
mod plot;
mod results;
mod series;
mod width;

use std::path::PathBuf;
use std::thread;

use anyhow::{Result, ensure};

use page::Section;
use results::{Results, Sample};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    selection: super::Args,
    /// How often to measure each row. 0 only rewrites the page from the stored results
    #[arg(long, default_value_t = 3)]
    repeats: usize,
    /// The folder of performance.md. Results that it holds for other rows are kept
    #[arg(long, default_value = "docs")]
    docs: PathBuf,
}

/// Gets the row's name, for its logs.
type Measure = dyn Fn(&str) -> Result<Sample> + Sync;

struct Row {
    /// `group::case::carrier`.
    name: String,
    measure: Box<Measure>,
    /// Its load is so light that it runs at the same time as the row before, if that is of the same case.
    is_light: bool,
}

fn row(
    case: &str,
    carrier: carrier::Carrier,
    measure: impl Fn(&str) -> Result<Sample> + Sync + 'static,
) -> Row {
    Row { name: format!("{case}::{carrier}"), measure: Box::new(measure), is_light: false }
}

impl Row {
    fn case(&self) -> Option<&str> {
        self.name.rsplit_once("::").map(|(case, _)| case)
    }
}

fn sections(results: &Results) -> Vec<Section> {
    [cable::sections, cost::sections, lossy::sections, width::sections]
        .iter()
        .flat_map(|of| of(results))
        .collect()
}

pub fn run(args: &Args) -> Result<()> {
    let mut rows: Vec<_> =
        [cable::rows, cost::rows, lossy::rows, width::rows].iter().flat_map(|rows| rows()).collect();
    rows.retain(|row| args.selection.selects(&row.name));
    ensure!(!rows.is_empty(), "no row has such a name; see `compare --list`");
    if args.selection.list {
        rows.iter().for_each(|row| println!("{}", row.name));
        return Ok(());
    }

    let folder = args.docs.join(page::FOLDER);
    let (mut results, run) = (Results::load(&folder)?, results::Run::now()?);
    let mut failures = 0;
    // Round by round, so that a machine whose speed drifts treats every carrier alike.
    for repeat in 1..=args.repeats {
        for batch in rows.chunk_by(|before, row| row.is_light && row.case() == before.case()) {
            for (row, sample) in batch.iter().zip(measure_together(batch)) {
                match &sample {
                    Ok(sample) => println!("{repeat} {:<36} {sample}", row.name),
                    Err(error) => println!("{repeat} {:<36} FAILED: {error:#}", row.name),
                }
                failures += usize::from(sample.is_err());
                results.add(&run, &row.name, sample.ok());
            }
            results.save(&folder)?;
        }
    }
    let sections = sections(&results);
    page::write(&args.docs, &results, &sections)?;
    for section in sections.iter().filter(|section| rows.iter().any(|row| row.name.starts_with(section.rows)))
    {
        println!("\n{}\n\n{}", section.title, section.table);
    }
    ensure!(failures == 0, "{failures} measurements failed");
    Ok(())
}

fn measure_together(rows: &[Row]) -> Vec<Result<Sample>> {
    thread::scope(|scope| {
        let threads: Vec<_> = rows.iter().map(|row| scope.spawn(|| (row.measure)(&row.name))).collect();
        threads.into_iter().map(|thread| thread.join().expect("a measurement does not panic")).collect()
    })
}
