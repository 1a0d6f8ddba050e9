#include "ftrace/translate/records_choice.h"

records_encoder *records_choose_encoder(void)
{
	return records_encode_portable;
}
