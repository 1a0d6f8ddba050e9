#include "inspect/printer.h"

#include "inspect/lines.h"

void printer_deinit(struct printer *printer)
{
	field_names_deinit(&printer->names);
	buffer_deinit(&printer->text);
}

void printer_add(struct printer *printer, struct machine *machine, struct event *event)
{
	if (printer->style == LINES_NAMED)
		field_names_apply(&printer->names, machine, event);
	if (printer->style == LINES_JSON)
		line_of_json(&printer->text, event);
	else
		line_of_text(&printer->text, event, printer->style == LINES_NAMED);
}
