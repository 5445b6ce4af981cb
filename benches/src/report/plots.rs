//! Draws lateness by percentile, and memory by backlog, as SVG.

use std::path::Path;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::results::{Curve, Results};
use crate::systems::Kind;

const PANEL: (u32, u32) = (520, 340);
const FONT: &str = "sans-serif";
/// Okabe and Ito's colours, which the colour-blind can tell apart.
const KDELAY_COLOURS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(86, 180, 233), RGBColor(0, 0, 0), RGBColor(213, 94, 0)];

/// A plot with nothing to show is removed, so that none is left from an earlier run.
pub(crate) fn draw(results: &Results, dir: &Path) -> Result<()> {
    let (lateness, memory) = (dir.join("lateness.svg"), dir.join("memory.svg"));
    for stale in [&lateness, &memory].into_iter().filter(|path| path.exists()) {
        std::fs::remove_file(stale)?;
    }
    if !results.lateness_curves.is_empty() {
        draw_lateness(&results.lateness_curves, &lateness)?;
    }
    if !results.memory_curves.is_empty() {
        draw_memory(&results.memory_curves, &memory)?;
    }
    Ok(())
}

fn draw_lateness(curves: &[Curve], path: &Path) -> Result<()> {
    let mut workloads = Vec::new();
    for curve in curves {
        if !workloads.contains(&curve.workload) {
            workloads.push(curve.workload);
        }
    }
    let (rows, columns) = (workloads.len().div_ceil(2), workloads.len().min(2));
    let size = (PANEL.0 * columns as u32, PANEL.1 * rows as u32);
    let page = SVGBackend::new(path, size).into_drawing_area();
    page.fill(&WHITE)?;
    for (area, workload) in page.split_evenly((rows, columns)).iter().zip(workloads) {
        let panel = Panel {
            title: workload,
            x: Axis {
                title: "percentile",
                label: |x| format!("{}", (1e6 - 1e6 / x).round() / 1e4),
            },
            y: Axis { title: "lateness (ms)", label: |y| format!("{y}") },
            // The tail is what matters, so each nine gets the same width.
            place: |(percentile, millis)| (100.0 / (100.0 - percentile), millis.max(0.1)),
        };
        panel.draw(area, curves.iter().filter(|curve| curve.workload == workload).collect())?;
    }
    Ok(page.present()?)
}

fn draw_memory(curves: &[Curve], path: &Path) -> Result<()> {
    let page = SVGBackend::new(path, (760, 460)).into_drawing_area();
    page.fill(&WHITE)?;
    let panel = Panel {
        title: "memory by backlog",
        x: Axis { title: "pending messages (millions)", label: |x| format!("{}", x / 1e6) },
        y: Axis { title: "resident memory (MB)", label: |y| format!("{y}") },
        place: |(pending, bytes)| (pending, bytes / 1e6),
    };
    panel.draw(&page, curves.iter().collect())?;
    Ok(page.present()?)
}

/// Both axes are logarithmic.
struct Panel {
    title: &'static str,
    x: Axis,
    y: Axis,
    place: fn((f64, f64)) -> (f64, f64),
}

struct Axis {
    title: &'static str,
    label: fn(&f64) -> String,
}

impl Panel {
    fn draw(&self, area: &DrawingArea<SVGBackend, Shift>, curves: Vec<&Curve>) -> Result<()> {
        let placed = |curve: &Curve| -> Vec<_> {
            curve.points.iter().copied().map(self.place).filter(|point| point.0 > 0.0).collect()
        };
        let (xs, ys): (Vec<_>, Vec<_>) = curves.iter().flat_map(|curve| placed(curve)).unzip();
        let mut chart = ChartBuilder::on(area)
            .caption(self.title, (FONT, 20))
            .margin(14)
            .x_label_area_size(40)
            .y_label_area_size(56)
            .build_cartesian_2d(decades(&xs).log_scale(), decades(&ys).log_scale())?;
        let mut mesh = chart.configure_mesh();
        mesh.light_line_style(TRANSPARENT).label_style((FONT, 14)).x_labels(7).y_labels(7);
        mesh.x_desc(self.x.title).x_label_formatter(&self.x.label);
        mesh.y_desc(self.y.title).y_label_formatter(&self.y.label).draw()?;

        let mut own_colours = KDELAY_COLOURS.into_iter().cycle();
        for curve in curves {
            let colour = match curve.system {
                Kind::AtLeastOnce | Kind::Baseline | Kind::Kdelay => {
                    own_colours.next().expect("a cycle has no end")
                }
                Kind::Limit => RGBColor(120, 120, 120),
                Kind::Nats => RGBColor(120, 80, 40),
                Kind::Unfenced | Kind::Plain => RGBColor(190, 190, 190),
                Kind::Streams => RGBColor(230, 159, 0),
                Kind::Redis => RGBColor(204, 121, 167),
                Kind::Rocketmq => RGBColor(0, 158, 115),
            };
            let style = colour.stroke_width(2);
            let series = chart.draw_series(LineSeries::new(placed(curve), style))?;
            series.label(&curve.label);
            series.legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
        }
        let mut legend = chart.configure_series_labels();
        legend.position(SeriesLabelPosition::LowerRight).background_style(WHITE.mix(0.8));
        Ok(legend.label_font((FONT, 14)).draw()?)
    }
}

/// The narrowest range between powers of ten that holds all the values.
fn decades(values: &[f64]) -> std::ops::Range<f64> {
    let least = values.iter().copied().fold(f64::MAX, f64::min).log10().floor();
    let most = values.iter().copied().fold(f64::MIN, f64::max).log10().ceil();
    10_f64.powf(least)..10_f64.powf(most.max(least + 1.0))
}
