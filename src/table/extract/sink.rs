//! Joins a line's own fields with the carried ones, and passes the row on.

use super::Field;
use super::lines::LogLine;
use super::matcher::Matcher;
use super::rows::Builder;
use super::sources::Slot;
use crate::error::Result;

type Carried = Vec<(Slot, Field<'static>)>;

pub(super) struct Sink<'a, 'b> {
    pub builder: &'a mut Builder<'b>,
    carried: Vec<Field<'static>>,
    /// With `carry_back`, rows wait here for the end of the log.
    held: Option<Vec<HeldRow>>,
    /// The lines that look like rows and give none.
    pub unread: Vec<String>,
}

struct HeldRow {
    fields: Vec<Field<'static>>,
    line_number: usize,
    quote: String,
}

impl<'a, 'b> Sink<'a, 'b> {
    /// `slots` are those that `carry` and `carry_back` fill.
    pub fn new(builder: &'a mut Builder<'b>, slots: impl Iterator<Item = Slot>) -> Sink<'a, 'b> {
        let mut carried = builder.empty_row();
        slots.for_each(|slot| carried[slot] = Field::missing());
        let held = (!builder.extractor.carry_back.is_empty()).then(Vec::new);
        Sink { builder, carried, held, unread: Vec::new() }
    }

    pub fn finish(self) -> Result<()> {
        if let Some(first) = self.unread.first() {
            let lines = crate::text::count(self.unread.len(), "line");
            let gap = format!("left out {lines} like a row that cannot be read: {first}");
            self.builder.gaps.push(gap);
        }
        for mut row in self.held.unwrap_or_default() {
            self.builder.add(&mut row.fields, row.line_number, &|| row.quote.clone())?;
        }
        Ok(())
    }

    /// Gives fields to the rows that follow.
    pub fn carry(&mut self, fields: Carried) {
        for (slot, field) in fields {
            self.carried[slot] = field;
        }
    }

    /// Gives fields to the held rows from `first` on, and returns how many are held.
    pub fn carry_back(&mut self, fields: Carried, first: usize) -> usize {
        let held = self.held.as_deref_mut().unwrap_or_default();
        for row in &mut held[first..] {
            for (slot, field) in &fields {
                row.fields[*slot] = field.clone();
            }
        }
        held.len()
    }

    /// Adds a row of the carried fields and of those that `fill` puts in.
    pub fn row<'t>(
        &'t mut self,
        line: &LogLine,
        fill: impl FnOnce(&mut [Field<'t>]),
    ) -> Result<()> {
        let mut row: Vec<Field> = self.carried.clone();
        fill(&mut row);
        if line.is_unfinished && line.log.is_saved {
            self.builder.gaps.push(format!(
                "the log ends without a newline, so this row may be cut short: {}",
                line.quoted()
            ));
        }
        match &mut self.held {
            Some(held) => held.push(HeldRow {
                fields: row.into_iter().map(Field::into_owned).collect(),
                line_number: line.number,
                quote: line.quoted(),
            }),
            None => self.builder.add(&mut row, line.number, &|| line.quoted())?,
        }
        Ok(())
    }

    /// The fields of a `carry` or `carry_back` pattern, if it matches the line.
    pub fn carried_from(&self, line: &LogLine, matcher: &mut Matcher) -> Result<Option<Carried>> {
        let Some(text) = matcher.find(line)? else { return Ok(None) };
        if let Some(explain) = self.builder.setting.explain {
            let names = matcher.slots().map(|slot| self.builder.name(slot));
            let named = names.zip(matcher.texts(text).map(Option::unwrap_or_default));
            explain(&format!("{}\n    carry:  {}", line.quoted(), crate::model::label(named)));
        }
        let mut fields = Vec::new();
        matcher.fields(line, text, &mut |slot, field| fields.push((slot, field.into_owned())));
        for (_, field) in &fields {
            if let Field::Refused(error) = field {
                return Err(super::quoting((**error).clone(), &line.quoted()));
            }
        }
        Ok(Some(fields))
    }
}
