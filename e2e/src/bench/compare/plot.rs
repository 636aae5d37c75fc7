//! Bar charts of medians, each with a line over its range.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::carrier::Carrier;
use super::series::{Series, Spread, rounded};

const WIDTH: u32 = 720;
const BAR_HEIGHT: u32 = 24;
const FONT: (&str, u32) = ("sans-serif", 16);
const FARQP: RGBColor = RGBColor(0x2f, 0x6f, 0xde);
const PEER: RGBColor = RGBColor(0xb4, 0xba, 0xc4);

pub struct Plot {
    /// Of its file.
    pub name: &'static str,
    pub title: &'static str,
    bars: Vec<(&'static str, RGBColor, Spread)>,
}

impl Plot {
    /// Each bar is a label, whose figure it is, and the figure.
    pub fn new(
        name: &'static str,
        title: &'static str,
        bars: impl IntoIterator<Item = (&'static str, Carrier, Series)>,
    ) -> Self {
        let bar = |(label, carrier, series): (_, Carrier, Series)| {
            Some((label, if carrier.is_farqp() { FARQP } else { PEER }, series.spread()?))
        };
        Self { name, title, bars: bars.into_iter().filter_map(bar).collect() }
    }

    pub fn by_carrier(
        name: &'static str,
        title: &'static str,
        carriers: &[Carrier],
        figure: impl Fn(Carrier) -> Series,
    ) -> Self {
        Self::new(name, title, carriers.iter().map(|&carrier| (carrier.label(), carrier, figure(carrier))))
    }

    pub fn is_empty(&self) -> bool {
        self.bars.is_empty()
    }

    pub fn draw(&self, file: &Path) -> Result<()> {
        let count = self.bars.len() as u32;
        let page = SVGBackend::new(file, (WIDTH, BAR_HEIGHT * count + 90)).into_drawing_area();
        page.fill(&WHITE)?;
        let longest = self.bars.iter().map(|(.., spread)| spread.highest).fold(f64::MIN_POSITIVE, f64::max);
        let mut chart = ChartBuilder::on(&page)
            .caption(self.title, ("sans-serif", 19))
            .margin(12)
            .margin_left(180)
            .x_label_area_size(24)
            .build_cartesian_2d(0.0..1.12 * longest, 0.0..f64::from(count))?;
        chart.configure_mesh().disable_y_mesh().max_light_lines(0).x_labels(8).label_style(FONT).draw()?;
        let area = chart.plotting_area();
        let text = |side| TextStyle::from(FONT).pos(Pos::new(side, VPos::Center));
        for (place, &(label, colour, Spread { lowest, median, highest })) in (0..count).rev().zip(&self.bars)
        {
            let middle = f64::from(place) + 0.5;
            area.draw(&Rectangle::new([(0.0, middle - 0.35), (median, middle + 0.35)], colour.filled()))?;
            area.draw(&PathElement::new([(lowest, middle), (highest, middle)], BLACK))?;
            let ([left, right], y) = (
                [0.0, highest].map(|x| chart.backend_coord(&(x, middle)).0),
                chart.backend_coord(&(0.0, middle)).1,
            );
            page.draw_text(label, &text(HPos::Right), (left - 8, y))?;
            page.draw_text(&rounded(median), &text(HPos::Left), (right + 6, y))?;
        }
        Ok(page.present()?)
    }
}
