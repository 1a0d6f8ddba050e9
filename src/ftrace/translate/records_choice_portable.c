#include "ftrace/translate/records.h"

records_encoder *records_choose_encoder(void)
{
	return records_encode_portable;
}
