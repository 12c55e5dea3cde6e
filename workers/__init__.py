"""All that runs beside a device. Only the supervisor's modules may assume more than torch and NumPy."""
