//! The means to disturb a run and compare its end with that of a calm one.
//!
//! A plot is a list of [`Act`]s. A [`Stage`] plays them against a controller that talks through a [`testbed::Proxy`],
//! guards what must hold all along, and gives the [`Ending`] in a form that does not depend on IDs or timing.

mod act;
mod ending;
mod guard;
mod stage;
mod trap;

pub use self::act::{Act, Kind, Wish};
pub use self::ending::Ending;
pub use self::stage::{Provider, Stage};
pub use self::trap::Trap;
