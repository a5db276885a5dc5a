//! A table's recent rate as a small chart, in SVG.

use maud::{Markup, html};

use crate::service::RATE_SAMPLES;

const WIDTH: f32 = 240.0;
const HEIGHT: f32 = 32.0;

/// `rates` are the oldest first. The chart's top is their peak.
pub(super) fn chart(rates: &[f32; RATE_SAMPLES], label: &str) -> Markup {
    let peak = rates.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
    let points = rates.iter().enumerate().map(|(at, rate)| {
        let x = at as f32 * WIDTH / (RATE_SAMPLES - 1) as f32;
        let y = HEIGHT - 1.0 - rate / peak * (HEIGHT - 2.0);
        format!("{x:.1},{y:.1}")
    });
    let line = Vec::from_iter(points).join(" ");
    html! {
        svg role="img" aria-label=(label) width=(WIDTH) height=(HEIGHT) viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } {
            polygon.area points={ "0," (HEIGHT) " " (line) " " (WIDTH) "," (HEIGHT) } {}
            polyline.line points=(line) {}
        }
    }
}
